"""The records that pass from stage to stage: frames, and status messages of their source."""

import time
from typing import Any, Literal

import msgspec
import numpy as np

from streamface.imaging.image_buffer import ImageBuffer

StreamState = Literal["online", "offline", "ended", "failed"]
FINAL_STATES = ("ended", "failed")


class Face(msgspec.Struct):
    """One face in one frame. A field is None until the stage that provides it has run.

    Treat the arrays as read-only: replace one instead of writing into it.
    """

    box: tuple[float, float, float, float]
    """x, y, width and height, in pixels of the displayed image."""
    score: float = 1.0
    track: int | None = None
    landmarks: np.ndarray | None = None
    """(68, 2) float32 pixels, in iBUG order."""
    depth: np.ndarray | None = None
    """(68,) float32 pixels away from the camera, relative to the landmarks' mean."""
    visible: np.ndarray | None = None
    """(68,) bool: False if the landmark faces away, is occluded or is outside the image."""
    yaw: float | None = None
    pitch: float | None = None
    roll: float | None = None
    position: tuple[float, float, float] | None = None
    """Millimetres from the camera: x right, y down, z away."""
    crop: np.ndarray | None = None
    """The aligned BGR face, on the frames that `normalize` samples."""
    normalized: np.ndarray | None = None
    """The grey face after DL-IN, on the same frames."""
    name: str | None = None
    similarity: float | None = None
    extra: dict[str, Any] = {}
    """Values that plugins add. They are copied into the `pose` events."""
    appearance_changed: bool = False
    """The track may show another person from this frame on, so its name must be verified.

    `track` sets it on any abrupt change; `normalize` clears it if the thumbnails still match.
    """
    is_name_pending: bool = False
    """A gallery is in use, and the track is undecided or its name is withheld."""
    embedding: np.ndarray | None = None
    """The unit SFace vector of one new view of this track, if a stage needs `embeddings`."""
    embedding_quality: float = 1.0
    """The quality of the view of `embedding`, from 0 (unusable) to 1 (large, sharp, frontal)."""
    person: int | None = None
    """The person id, which is the same across tracks and sources. None until it is decided."""


class _RecordBase(msgspec.Struct, kw_only=True):
    """The keyword-only fields of both `Frame` and `SourceStatus`."""

    live: bool = False
    ended_tracks: list[int] = []
    """The ids of the tracks that end with this record."""
    emitted: list[tuple[str, dict[str, Any]]] = []
    """The type and fields of each event from `emit`, in order."""
    events: list[Any] = []
    """The typed events of this record, once the `events` stage has run."""
    dropped: int = 0
    """The number of frames of this live source that were dropped so far."""

    def emit(self, event_type: str, /, **fields: Any) -> None:
        """Publish an event. The common fields (`source`, `seq`, `frame`, `t`...) are added."""
        self.emitted.append((event_type, fields))


class Frame(_RecordBase, tag=0):
    """A decoded frame, and the results that stages have added to it."""

    source: str
    index: int | None = None
    """Counts decoded frames from 0."""
    t: float | None = None
    """Seconds of stream time since the first frame."""
    wall: float = 0.0
    """The Unix time at which the frame was decoded."""
    width: int = 0
    height: int = 0
    image: ImageBuffer | None = None
    """Valid only during the call that is given this frame: copy the pixels that you keep."""
    file: str | None = None
    """The file name of a still image, which is analysed independently of other frames."""
    scene_cut: bool = False
    dictionaries_path: str | None = None
    """The option `normalize.dictionaries`, with which `recognize` normalises the gallery too."""
    faces: list[Face] = []
    overlay: ImageBuffer | None = None
    """The image with the overlay drawn on it."""
    stage_ms: dict[str, float] = {}


class SourceStatus(_RecordBase, tag=1):
    """A change of a source's state. Stages receive it in order with that source's frames."""

    source: str
    state: StreamState
    reason: str | None = None
    index: int | None = None
    """The `index` of the source's last frame, or None before the first."""
    t: float | None = None
    """The `t` of the source's last frame, or None before the first."""
    wall: float = msgspec.field(default_factory=time.time)

    @property
    def is_final(self) -> bool:
        """Whether this is the source's last record."""
        return self.state in FINAL_STATES


type SourceRecord = Frame | SourceStatus
