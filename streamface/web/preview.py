"""The live page's state for one source. The stage writes it, and server threads read it."""

import math
import threading
import time
from collections import deque
from dataclasses import dataclass, field

import msgspec

from streamface.errors import StreamfaceError
from streamface.events.schema import EventFace, PoseEvent, StatsEvent
from streamface.frame import Frame, SourceStatus
from streamface.pose.angles import Pose
from streamface.recognition.quality import find_quality_issue, get_off_axis_angle_deg
from streamface.recognition.view import FaceView, extract_view
from streamface.web.jpeg import encode_jpeg

_VIEWER_TIMEOUT_S = 4.0
_MIN_SNAPSHOT_INTERVAL_S = 0.025
_MAX_SNAPSHOT_SIDE_PX = 1280
_VIEW_INTERVAL_S = 0.3
_MAX_ENROLMENT_VIEWS = 6
_MAX_TRACKS = 100
_MAX_SAMPLES = 1000


class ShownFace(msgspec.Struct):
    face: EventFace
    angles: Pose | None
    """Relative to the neutral pose, if one is set."""


class PreviewSample(msgspec.Struct):
    """A point of the pose plot. A slow page skips snapshots, but receives every sample."""

    t: float | None
    track: int | None
    angles: Pose
    snapshot: int
    """The sequence number of the first snapshot at or after `t`."""


class Snapshot(msgspec.Struct):
    number: int
    t: float | None
    file: str | None
    width: int
    height: int
    jpeg: bytes
    faces: list[ShownFace]


@dataclass
class TrackViews:
    """A track's recent views. They stay in memory only."""

    latest_view: FaceView | None = None
    latest_t: float = -math.inf
    off_axis_angle_deg: float = 0.0
    quality_issue: str | None = None
    good_quality_views: deque[FaceView] = field(
        default_factory=lambda: deque(maxlen=_MAX_ENROLMENT_VIEWS)
    )
    pinned_views: list[FaceView] = field(default_factory=list)
    """A copy of `good_quality_views`, taken when the enrolment dialog opened."""


class SourcePreview:
    def __init__(self) -> None:
        self.state = "starting"
        self.reason: str | None = None
        self.stats: StatsEvent | None = None
        self.neutral_pose: Pose | None = None
        self._snapshot: Snapshot | None = None
        self._snapshot_count = 0
        self._samples: deque[PreviewSample] = deque(maxlen=_MAX_SAMPLES)
        self._views_by_track: dict[int | None, TrackViews] = {}
        self._last_poll_at = self._last_snapshot_at = -math.inf
        self._condition = threading.Condition()

    @property
    def is_watched(self) -> bool:
        return time.monotonic() - self._last_poll_at < _VIEWER_TIMEOUT_S

    def add_frame(self, frame: Frame, retain: bool = False) -> None:
        """Update the preview. Unless `retain` is set, `frame` is ignored while no page polls."""
        if not (retain or self.is_watched):
            self._snapshot, self._views_by_track = None, {}
            return
        self._update_track_views(frame)
        for event in frame.events:
            if isinstance(event, StatsEvent):
                self.stats = event
            elif isinstance(event, PoseEvent):
                self._update_snapshot(frame, event)

    def add_status(self, status: SourceStatus) -> None:
        with self._condition:
            self.state, self.reason = status.state, status.reason
            self._condition.notify_all()

    def wait_for_snapshot(self, last_sequence: int, timeout_s: float) -> Snapshot | None:
        """Return a snapshot other than `last_sequence`, or None on timeout or a new status.

        Each call keeps `is_watched` true for `_VIEWER_TIMEOUT_S`.
        """
        self._last_poll_at = time.monotonic()
        with self._condition:
            if self._snapshot is None or self._snapshot.number == last_sequence:
                self._condition.wait(timeout_s)
            snapshot = self._snapshot
        return snapshot if snapshot and snapshot.number != last_sequence else None

    def get_samples(self, after_sequence: int, last_sequence: int) -> list[PreviewSample]:
        with self._condition:
            return [
                sample
                for sample in self._samples
                if after_sequence < sample.snapshot <= last_sequence
            ]

    def get_track_views(self, track_id: int | None) -> TrackViews:
        return self._views_by_track.get(track_id, TrackViews(quality_issue="no longer tracked"))

    def pin_views(self, track_id: int | None) -> None:
        """Copy the views to enrol, since the track may switch person while a name is typed."""
        with self._condition:
            track_views = self.get_track_views(track_id)
            track_views.pinned_views = list(track_views.good_quality_views)

    def get_enrolment_views(self, track_id: int) -> list[FaceView]:
        with self._condition:
            track_views = self.get_track_views(track_id)
            if not track_views.good_quality_views:
                raise StreamfaceError(
                    f"This face has no view to enrol: it is {track_views.quality_issue}. "
                    "Face the camera, close up, and try again."
                )
            return track_views.pinned_views or list(track_views.good_quality_views)

    def set_neutral_pose(self, track_id: int | None) -> None:
        """Use the current pose of `track_id` as the neutral pose. None resets it."""
        faces = self._snapshot.faces if self._snapshot else []
        poses = {shown_face.face.track: _get_camera_pose(shown_face.face) for shown_face in faces}
        if track_id is not None and poses.get(track_id) is None:
            raise StreamfaceError("That face is not in view. Face the camera, and try again.")
        self.neutral_pose = None if track_id is None else poses[track_id]

    def _update_snapshot(self, frame: Frame, event: PoseEvent) -> None:
        neutral_pose, faces = self.neutral_pose, []
        for face in event.faces:
            if neutral_pose and (camera_pose := _get_camera_pose(face)):
                angles: Pose | None = camera_pose.recentered(neutral_pose)
            else:
                angles = _get_pose(face)
            faces.append(ShownFace(msgspec.structs.replace(face, extra={}), angles))
            if angles:
                with self._condition:
                    self._samples.append(
                        PreviewSample(event.t, face.track, angles, self._snapshot_count + 1)
                    )
        if time.monotonic() - self._last_snapshot_at < _MIN_SNAPSHOT_INTERVAL_S:
            return
        self._last_snapshot_at = time.monotonic()
        assert frame.image is not None
        jpeg = encode_jpeg(frame.image, _MAX_SNAPSHOT_SIDE_PX)
        with self._condition:
            self._snapshot_count += 1
            self._snapshot = Snapshot(
                self._snapshot_count, event.t, event.file, event.width, event.height, jpeg, faces
            )
            self._condition.notify_all()

    def _update_track_views(self, frame: Frame) -> None:
        assert frame.t is not None
        with self._condition:
            for face in frame.faces:
                if face.track is None or face.landmarks is None:
                    continue
                # Reinsertion gives LRU order. Ended tracks stay, for a pending enrolment.
                track_views = self._views_by_track.pop(face.track, TrackViews())
                self._views_by_track[face.track] = track_views
                if frame.t - track_views.latest_t >= _VIEW_INTERVAL_S:
                    track_views.latest_view = extract_view(face, frame.image)
                    track_views.latest_t = frame.t
                    track_views.off_axis_angle_deg = get_off_axis_angle_deg(face)
                    track_views.quality_issue = find_quality_issue(face)
                    if track_views.quality_issue is None:
                        track_views.good_quality_views.append(track_views.latest_view)
            while len(self._views_by_track) > _MAX_TRACKS:
                del self._views_by_track[next(iter(self._views_by_track))]


def _get_pose(face: EventFace) -> Pose | None:
    if face.yaw is None or face.pitch is None or face.roll is None:
        return None
    return Pose(face.yaw, face.pitch, face.roll)


def _get_camera_pose(face: EventFace) -> Pose | None:
    """Return the pose in camera axes, which is invariant to head translation."""
    pose = _get_pose(face)
    return pose.to_camera_axes(face.position) if pose and face.position else pose
