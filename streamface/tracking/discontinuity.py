"""Detects a frame in which a tracked face's texture changed abruptly, as at a cut.

A cut between two aligned people leaves the background and the landmarks in position, but changes
the Gabor jets at most points at once. A blink or speech changes them at only a few.
"""

import numpy as np

from streamface.imaging.landmarks import INNER
from streamface.jit.decorators import jit_compile

_FIRST_POINT, _END_POINT = INNER.start, INNER.stop
# Between aligned people in one scene, the median point's mismatch is 0.028 or more. Between
# consecutive frames of one person it is about 0.001, plus the camera's noise.
_MIN_THRESHOLD, _MAX_THRESHOLD = 0.006, 0.025
_BASELINE_FACTOR = 1.5
_BASELINE_RATE = 0.1
_CHANGED_FRACTION = 0.45


@jit_compile
def detect_discontinuity(mismatch: np.ndarray, visible: np.ndarray, baseline: np.ndarray) -> bool:
    """Whether `mismatch` exceeds `baseline`, its running mean, at many visible inner points.

    Updates `baseline`. All three arrays have a value per landmark.
    """
    visible_count = changed_count = 0
    for point in range(_FIRST_POINT, _END_POINT):
        if visible[point]:
            threshold = min(_BASELINE_FACTOR * baseline[point] + _MIN_THRESHOLD, _MAX_THRESHOLD)
            visible_count += 1
            changed_count += mismatch[point] > threshold
            baseline[point] += _BASELINE_RATE * (min(mismatch[point], threshold) - baseline[point])
    return changed_count >= _CHANGED_FRACTION * visible_count
