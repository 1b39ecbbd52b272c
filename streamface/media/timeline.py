"""Derives stream time from timestamps that may be missing, repeated, out of order or reset."""

import math

# A larger backward jump is a clock reset, and a smaller one is an out-of-order frame.
CLOCK_RESET_THRESHOLD_S = 1.0


class Timeline:
    """Produces strictly increasing times from 0, which follow the timestamps that are valid."""

    def __init__(self, frame_interval_s: float, max_gap_s: float = math.inf) -> None:
        self.frame_interval_s = frame_interval_s
        self.origin_s: float | None = None
        """The timestamp that has time 0, on the current clock."""
        self._max_gap_s = max_gap_s
        self._max_timestamp_s = -math.inf
        self._t: float | None = None

    def add_timestamp(self, timestamp_s: float | None) -> float:
        """Return the stream time of the next frame, in seconds."""
        t = 0.0 if self._t is None else self._t + self.frame_interval_s
        if timestamp_s is not None:
            jump_s = timestamp_s - self._max_timestamp_s
            if self.origin_s is None or not -CLOCK_RESET_THRESHOLD_S <= jump_s <= self._max_gap_s:
                self.origin_s, self._max_timestamp_s = timestamp_s - t, timestamp_s
            elif jump_s > 0 and self._t is not None:
                self._max_timestamp_s = timestamp_s
                t = timestamp_s - self.origin_s
                if t < self._t + 1e-4:
                    # Extrapolated times passed the timestamps: advance slowly until they agree.
                    t = self._t + self.frame_interval_s / 4
        self._t = t
        return round(t, 6)
