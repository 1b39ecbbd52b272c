"""Decodes a file in a background thread, a few frames ahead of their analysis."""

import queue
import threading
from collections.abc import Generator
from contextlib import closing, suppress

from streamface.frame import Frame

# Waking a thread costs as much as tracking a face, so frames are queued in batches.
_MAX_BATCH_FRAMES = 8
_MAX_BATCH_PIXELS = 6_000_000
_MAX_QUEUED_BATCHES = 2


def prefetch_frames(frames: Generator[Frame]) -> Generator[Frame]:
    """Yield `frames`, then re-raise their exception, if any. Closing the result closes `frames`."""
    batches: queue.Queue[list[Frame]] = queue.Queue(_MAX_QUEUED_BATCHES)
    errors: list[BaseException] = []

    def enqueue_batches() -> None:
        batch, pixel_count = [], 0
        try:
            with closing(frames):
                for frame in frames:
                    batch.append(frame)
                    pixel_count += frame.width * frame.height
                    if len(batch) == _MAX_BATCH_FRAMES or pixel_count >= _MAX_BATCH_PIXELS:
                        batches.put(batch)
                        batch, pixel_count = [], 0
        except BaseException as error:
            errors.append(error)
        with suppress(queue.ShutDown):  # The consumer has closed the generator.
            batches.put(batch)
        batches.shutdown()

    thread = threading.Thread(target=enqueue_batches, name="streamface decoder", daemon=True)
    thread.start()
    try:
        with suppress(queue.ShutDown):
            while True:
                yield from batches.get()
    finally:
        batches.shutdown(immediate=True)
        thread.join()
    if errors:
        raise errors[0]
