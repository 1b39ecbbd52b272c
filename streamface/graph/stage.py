"""The contract between the graph and a stage. Built-in stages and plugins use the same one."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar

from streamface.frame import Frame, SourceRecord, SourceStatus

CLEANUP_FILE_NAME = "cleanup-paths"


@dataclass(frozen=True)
class Context:
    """The run and the source that a stage instance belongs to."""

    source: str = ""
    """The name of the instance's source; empty for a `shared` stage."""
    sources: tuple[str, ...] = ()
    """The names of all the run's sources."""
    inputs: dict[str, str] = field(default_factory=dict)
    """The path of each source that is a file, by source name."""
    live: bool = False
    provided: frozenset[str] = frozenset()
    """The union of `provides` over the running stages."""
    restarts: int = 0
    """The number of worker restarts, each of which reset this stage's state."""
    run_directory: str = ""
    """The run's private directory; empty if the run has no worker processes."""
    recordings: frozenset[str] = frozenset()
    """The names of the run's sources that are not live."""
    overwrite: bool = False
    """Whether a recording's output may replace a file that streamface did not write."""
    needed: frozenset[str] = frozenset()
    """The union of `needs` and `uses` over the running stages."""

    def has_live_source(self, sources: Iterable[str]) -> bool:
        """Whether any of the named `sources` is live."""
        return self.live and not self.recordings.issuperset(sources)

    def remove_if_killed(self, path: str | os.PathLike[str]) -> None:
        """Register `path`, such as a socket, for workers to delete if the supervisor is killed."""
        if self.run_directory:
            with open(os.path.join(self.run_directory, CLEANUP_FILE_NAME), "ab") as cleanup_file:
                cleanup_file.write(os.fsencode(os.path.abspath(path)) + b"\0")


class Stage:
    """One step of a pipeline.

    Annotated attributes are options, validated before any worker starts. Each source gets its own
    instance, so attributes are that source's state. An instance receives its frames in order and
    one at a time: `open`, then `process`, `track_ended` and `stream_changed`, then `close`.
    Import large libraries and load models in `open`.
    """

    needs: ClassVar[set[str]] = set()
    """Required inputs, which earlier stages provide. List `image` or `overlay` to get pixels."""
    uses: ClassVar[set[str]] = set()
    """Optional inputs. Their providers run first if the pipeline has them."""
    provides: ClassVar[set[str]] = set()
    emits: ClassVar[set[str]] = set()
    """The event types that the stage adds. Planning rejects a stage that could not publish them.

    Optional: `Frame.emit` also accepts undeclared types.
    """
    on_demand: ClassVar[bool] = False
    """Omit the stage unless a running stage needs what it provides."""
    provides_on_demand: ClassVar[set[str]] = set()
    """The subset of `provides` for which the stage also runs while `enabled()` is false."""
    shared: ClassVar[bool] = False
    """One instance serves all sources, as for an output file."""
    sequential_files: ClassVar[bool] = False
    """A shared stage's results depend on the order of sources, so files run without replicas."""
    side_branch: ClassVar[bool] = False
    """Run after the events are published, and drop live frames instead of blocking other stages."""
    gray_only: ClassVar[bool] = False
    """The stage reads only `image.gray`, so colour need not be sent to its worker."""
    manages_outputs: ClassVar[bool] = False
    """Its `OUTPUT_PATH` options are passed unchanged, as for `OutputFiles`, and not resolved."""
    timeout_s: ClassVar[float] = 30.0
    """The time limit for one frame, after which the stage counts as hung."""

    run_failed = False
    """Set before `close` if the run, or this instance's source, failed. False after Ctrl-C."""

    def __init__(self, context: Context | None = None, **options: Any) -> None:
        self.context = context or Context()
        vars(self).update(options)

    def enabled(self) -> bool:
        """Whether the stage has work to do with these options. Called during planning."""
        return True

    def open(self) -> None:
        """Called in the worker, before the first frame."""

    def process(self, frame: Frame) -> None:
        """Read and modify `frame`."""

    def track_ended(self, track: int) -> None:
        """Release the state of `track`. Called after the frame or status message that ended it."""

    def stream_changed(self, status: SourceStatus) -> None:
        """The source changed to `status.state`. `status` has no image, but can carry events."""

    def close(self) -> None:
        """Called last, even when the run failed or was interrupted."""


class SourceStage(Stage):
    """The first stage of a pipeline, which produces its frames."""

    def read_frames(self) -> Iterator[SourceRecord]:
        """Yield frames and status messages, the last of which is `ended` or `failed`.

        An image must not be modified once yielded. A live source runs in its own thread.
        """
        raise NotImplementedError

    def interrupt(self) -> None:
        """Request that `read_frames` return. Called from another thread."""


class ServingStage(Stage):
    """A shared stage that an interactive run of files closes only when the user stops the run.

    By then every other stage is closed, so the outputs are complete.
    """

    shared = True

    in_terminal = False
    """Set before `open`: whether the run's standard error is a terminal. A worker's is a pipe."""
