"""Steady head-pose and identity events from webcams, RTSP streams and video files."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamface.api.analysis import analyze
    from streamface.api.tracker import Tracker
    from streamface.errors import StreamfaceError
    from streamface.events.subscriber import subscribe
    from streamface.exporters.stage_outputs import OutputFiles
    from streamface.frame import Face, Frame, SourceStatus
    from streamface.graph.planning.paths import INPUT_PATH, OUTPUT_PATH
    from streamface.graph.stage import Stage
    from streamface.pose.angles import Pose

__all__ = [
    "INPUT_PATH",
    "OUTPUT_PATH",
    "Face",
    "Frame",
    "OutputFiles",
    "Pose",
    "SourceStatus",
    "Stage",
    "StreamfaceError",
    "Tracker",
    "analyze",
    "subscribe",
]

# Names are imported lazily, so that a subscriber does not load FFmpeg, OpenCV or Numba.
_MODULE_BY_NAME = {
    "INPUT_PATH": "graph.planning.paths",
    "OUTPUT_PATH": "graph.planning.paths",
    "Face": "frame",
    "Frame": "frame",
    "OutputFiles": "exporters.stage_outputs",
    "Pose": "pose.angles",
    "SourceStatus": "frame",
    "Stage": "graph.stage",
    "StreamfaceError": "errors",
    "Tracker": "api.tracker",
    "analyze": "api.analysis",
    "subscribe": "events.subscriber",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'streamface' has no attribute {name!r}")
    return getattr(import_module(f"streamface.{_MODULE_BY_NAME[name]}"), name)
