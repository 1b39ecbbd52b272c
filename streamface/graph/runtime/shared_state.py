"""The layout of a run's shared memory: heartbeats, source positions and ring buffers."""

import math
import sys

from streamface.graph.planning.job import WorkerAddress, list_worker_addresses
from streamface.graph.planning.plan import Plan
from streamface.graph.runtime.renumbering import SourcePosition
from streamface.graph.runtime.watchdog import Heartbeat
from streamface.graph.transport.ring_buffer import RingBuffer
from streamface.graph.transport.shared_memory import SharedMemory

# Address space, not memory, except on Windows, which reserves swap for all of it.
_RING_BUFFER_BYTES = (128 if sys.platform == "win32" else 512) << 20
_LIVE_LEASE_TIMEOUT_S = 120.0
# One cache line for each heartbeat and source position avoids false sharing.
_SLOT_BYTES = 64


class SharedState:
    """A heartbeat per worker, a position per source, then a ring buffer per producer of images."""

    def __init__(self, plan: Plan, handle: int | str | None = None) -> None:
        self._plan = plan
        self._worker_addresses = list_worker_addresses(plan)
        self._source_indices = {source.name: index for index, source in enumerate(plan.sources)}
        self._writer_addresses = [
            address
            for address in self._worker_addresses
            if plan.segments[address[0]].produces_images
            and plan.segments[address[0]].downstream_inputs
        ]
        self._header_bytes = _SLOT_BYTES * (len(self._worker_addresses) + len(plan.sources))
        total_bytes = self._header_bytes + _RING_BUFFER_BYTES * len(self._writer_addresses)
        self.memory = SharedMemory(total_bytes, handle)

    def get_heartbeat(self, address: WorkerAddress) -> Heartbeat:
        return self._get_slot(self._worker_addresses.index(address))

    def get_source_position(self, source: str) -> SourcePosition:
        return self._get_slot(len(self._worker_addresses) + self._source_indices[source])

    def create_ring_buffer(self, address: WorkerAddress) -> RingBuffer | None:
        if address not in self._writer_addresses:
            return None
        offset = self._header_bytes + _RING_BUFFER_BYTES * self._writer_addresses.index(address)
        # A file's frames may be in flight for any length of time, so their leases never expire.
        is_all_live = all(source.live for source in self._plan.sources)
        lease_timeout_s = _LIVE_LEASE_TIMEOUT_S if is_all_live else math.inf
        return RingBuffer(self.memory.buffer, offset, _RING_BUFFER_BYTES, lease_timeout_s)

    def _get_slot(self, slot_index: int) -> memoryview[float]:
        return self.memory.get_float_view(slot_index * _SLOT_BYTES, 3)
