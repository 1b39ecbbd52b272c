"""A plugin that adds an event type: `gesture`, with `kind` (nod or shake) and `track`."""

from collections import defaultdict, deque

import streamface


class Gestures(streamface.Stage):
    """Detect head oscillation: in pitch it is a nod, in yaw a shake."""

    needs = {"pose"}
    provides = {"gestures"}
    emits = {"gesture"}
    swing_deg: float = 6.0
    within_s: float = 1.5

    def open(self) -> None:
        self.pose_history = defaultdict(deque)

    def process(self, frame: streamface.Frame) -> None:
        for face in frame.faces:
            poses = self.pose_history[face.track]
            poses.append((frame.t, face.yaw, face.pitch))
            while frame.t - poses[0][0] > self.within_s:
                poses.popleft()
            _, yaws, pitches = zip(*poses, strict=True)
            is_horizontal = max(yaws) - min(yaws) > max(pitches) - min(pitches)
            if count_swings(yaws if is_horizontal else pitches, self.swing_deg) >= 3:
                frame.emit("gesture", kind="shake" if is_horizontal else "nod", track=face.track)
                poses.clear()

    def track_ended(self, track: int) -> None:
        self.pose_history.pop(track, None)


def count_swings(angles: tuple[float, ...], swing_deg: float) -> int:
    """Count the consecutive changes of at least `swing_deg` that alternate in direction."""
    swing_count, direction, extremum = 0, 0, angles[0]
    for angle in angles:
        change_deg = angle - extremum
        if change_deg * direction > 0:
            extremum = angle
        elif abs(change_deg) >= swing_deg:
            swing_count, direction, extremum = swing_count + 1, change_deg, angle
    return swing_count
