"""Estimates the number of frames in a source. Importing this module does not load FFmpeg."""

import os

from streamface.media.sources import Source, list_image_paths


def estimate_frame_count(
    source: Source, start_s: float = 0.0, end_s: float | None = None
) -> int | None:
    """Return the frame count that the headers imply, which may be wrong, or None if unknown."""
    if source.path is None:
        return None
    if source.kind == "images":
        return len(list_image_paths(source))
    if not os.path.isfile(source.path):
        return None  # A pipe cannot be read twice.
    from streamface.media.files import estimate_video_frames

    return estimate_video_frames(source, start_s, end_s)
