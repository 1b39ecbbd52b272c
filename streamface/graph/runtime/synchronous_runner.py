"""Runs stages on the caller's images, in the calling thread: no workers, sockets or events."""

from collections.abc import Mapping
from typing import Any

from streamface.frame import Frame
from streamface.graph.planning.pipeline import Pipeline
from streamface.graph.planning.plan import Step
from streamface.graph.planning.registry import load_stage
from streamface.graph.runtime.chain import StageChain
from streamface.graph.stage import Context
from streamface.imaging.image_buffer import ImageBuffer
from streamface.media.sources import Source

_SOURCE_NAME = "input"


class SynchronousRunner:
    """The stages `stage_names`, in that order, for one source. Not thread-safe.

    `options` has the keys of `--set`, as in `{"pose.fov_deg": 90}`.
    """

    def __init__(self, *stage_names: str, options: Mapping[str, Any] | None = None) -> None:
        pipeline = Pipeline({name: {} for name in stage_names})
        for key, value in (options or {}).items():
            pipeline.set_option(key, value)
        if unknown_names := pipeline.stages.keys() - set(stage_names):
            raise ValueError(
                f"options are set for {sorted(unknown_names)}, but the stages are {stage_names}"
            )
        stage_classes = {name: load_stage(name) for name in stage_names}
        steps = [
            Step(name, name, pipeline.stages[name], {}, stage_class.timeout_s)
            for name, stage_class in stage_classes.items()
        ]
        context = Context(
            sources=(_SOURCE_NAME,),
            recordings=frozenset({_SOURCE_NAME}),
            provided=frozenset[str]().union(*(stage.provides for stage in stage_classes.values())),
            needed=frozenset[str]().union(
                *(stage.needs | stage.uses for stage in stage_classes.values())
            ),
        )
        unwatched_heartbeat = [0.0] * 3
        self._chain = StageChain(
            steps, [Source(_SOURCE_NAME, "", "video")], context, unwatched_heartbeat
        )
        self._chain.open()
        self._frame_count = 0

    def process_image(self, image: ImageBuffer, t: float) -> Frame:
        """Analyse the next frame of a video, at `t` seconds of stream time."""
        return self.process_frame(self._create_frame(image, t, file=None))

    def process_still(self, image: ImageBuffer) -> Frame:
        """Analyse an image independently of all others. Its tracks start and end with it."""
        return self.process_frame(self._create_frame(image, 0.0, file=_SOURCE_NAME))

    def process_frame(self, frame: Frame) -> Frame:
        """Pass a frame that another runner returned through these stages too."""
        self._chain.process([frame])
        return frame

    def close(self) -> None:
        self._chain.close(has_failed=False)

    def _create_frame(self, image: ImageBuffer, t: float, file: str | None) -> Frame:
        index = self._frame_count
        self._frame_count += 1
        return Frame(
            _SOURCE_NAME, index, t, width=image.width, height=image.height, image=image, file=file
        )
