"""The description of one worker: its segment of the plan, its peers and its sources."""

import msgspec

from streamface.graph.planning.plan import Plan, Segment
from streamface.media.sources import Source

WorkerAddress = tuple[int, int]
"""A worker's segment index and replica index."""


class WorkerJob(msgspec.Struct):
    plan: Plan
    address: WorkerAddress
    endpoints: list[str] = []
    """Each worker's input endpoint, in the order of `list_worker_addresses`."""
    socket_keys: tuple[bytes, bytes] | None = None
    """The run's CURVE key pair, which restricts the loopback TCP used where ipc:// is missing."""
    token: bytes = b""
    """The prefix that identifies this run's messages."""
    run_directory: str = ""
    memory_handle: int | str | None = None
    in_terminal: bool = False
    """Whether the supervisor's standard error is a terminal."""
    keep_serving: bool = False
    """Whether a `ServingStage` stays open after the last frame, until the run is stopped."""
    restarts: int = 0
    finished_sources: set[str] = set()
    """Sources that finished before this worker started."""

    @property
    def segment(self) -> Segment:
        return self.plan.segments[self.address[0]]

    @property
    def sources(self) -> list[Source]:
        return [
            source
            for source in self.plan.get_replica_sources(*self.address)
            if source.name not in self.finished_sources
        ]


def list_worker_addresses(plan: Plan) -> list[WorkerAddress]:
    return [
        (segment_index, replica_index)
        for segment_index in range(len(plan.segments))
        for replica_index in range(plan.get_replica_count(segment_index))
    ]
