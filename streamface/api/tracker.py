"""Tracking and pose estimation on the caller's frames, in the caller's process."""

import math

import numpy as np

from streamface.frame import Face
from streamface.graph.runtime.synchronous_runner import SynchronousRunner
from streamface.imaging.image_buffer import ImageBuffer
from streamface.jit.cache_directory import ensure_compile_cache


class Tracker:
    """Tracks the faces of one video, with the `detect`, `track` and `pose` stages.

    `fov_deg` is the camera's horizontal field of view, which scales `position`. `min_face_px` is
    the minimum face size to detect; 0 means 1/20 of the image height, and at least 24 px.
    """

    def __init__(self, fov_deg: float = 60.0, min_face_px: int = 0) -> None:
        if not 0 < fov_deg < 180:
            raise ValueError(f"fov_deg must be between 0 and 180, not {fov_deg}")
        if min_face_px < 0:
            raise ValueError(f"min_face_px must be 0 or more, not {min_face_px}")
        ensure_compile_cache()  # Numba selects its cache directory on import.
        options = {"detect.min_face_px": int(min_face_px), "pose.fov_deg": float(fov_deg)}
        self._runner = SynchronousRunner("detect", "track", "pose", options=options)
        self._previous_t = -math.inf

    def update(self, image: np.ndarray, t: float) -> list[Face]:
        """Return the faces in the next frame: a BGR or grey uint8 array, at `t` seconds."""
        shape = getattr(image, "shape", ())
        if len(shape) < 2 or shape[2:] not in ((), (3,)) or 0 in shape or image.dtype != np.uint8:
            actual = f"{image.dtype} of shape {shape}" if shape else type(image).__name__
            raise ValueError(
                f"image must be uint8, (height, width, 3) BGR or (height, width) grey; got {actual}"
            )
        if not (math.isfinite(t) and t >= self._previous_t):
            raise ValueError(
                f"t must be finite seconds that never decrease; got {t} after {self._previous_t}"
            )
        self._previous_t = t = float(t)
        return self._runner.process_image(ImageBuffer.from_array(image), t).faces
