"""Processes photos in parallel. Decoders, networks and compiled loops release the GIL."""

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from streamface.system.resources import get_cpu_count

# Each thread holds a decoded photo, which takes 36 MB or more if it is from a phone.
THREAD_COUNT = min(get_cpu_count(), 6)


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int = THREAD_COUNT
) -> Generator[tuple[Item, Future[Result]]]:
    """Yield each item with its completed future, in order, at most `thread_count` items ahead."""

    def process_item(item: Item) -> tuple[Item, Future[Result]]:
        # `Executor.map` would stop at the first exception, but callers continue with other items.
        future: Future[Result] = Future()
        try:
            future.set_result(function(item))
        except Exception as error:
            future.set_exception(error)
        return item, future

    with ThreadPoolExecutor(thread_count, "streamface photos") as executor:
        yield from executor.map(process_item, items, buffersize=thread_count)
