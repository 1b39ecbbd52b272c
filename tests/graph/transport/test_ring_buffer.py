import mmap
import random

import pytest

from streamface.graph.transport.ring_buffer import RingBuffer, release_lease

MEMORY_BYTES = 1 << 20


@pytest.fixture
def memory():
    return mmap.mmap(-1, MEMORY_BYTES)


@pytest.mark.parametrize("seed", range(5))
def test_ring_buffer_leases_never_overlap(memory, seed):
    rng, ring_buffer = random.Random(seed), RingBuffer(memory, 64, MEMORY_BYTES - 64, 3600)
    sizes_by_lease, granted_count = {}, 0
    for _ in range(500):
        if sizes_by_lease and rng.random() < 0.55:
            release_lease(memory, lease := rng.choice(list(sizes_by_lease)))
            del sizes_by_lease[lease]
        elif lease := ring_buffer.acquire_lease(size := rng.randrange(1, 300_000)):
            offset = lease[0]
            assert 64 < offset <= MEMORY_BYTES - size
            for (other_offset, _), other_size in sizes_by_lease.items():
                assert offset + size < other_offset or other_offset + other_size < offset
            sizes_by_lease[lease] = size
            granted_count += 1
    assert granted_count > 100


def test_ring_buffer_reuses_the_block_of_an_expired_lease(memory):
    ring_buffer = RingBuffer(memory, 0, MEMORY_BYTES, lease_timeout_s=0)
    first_offset, _ = ring_buffer.acquire_lease(MEMORY_BYTES - 100)
    assert ring_buffer.acquire_lease(MEMORY_BYTES - 100)[0] == first_offset


def test_release_lease_ignores_a_lease_from_before_a_restart(memory):
    stale_lease = RingBuffer(memory, 0, MEMORY_BYTES, 3600).acquire_lease(MEMORY_BYTES - 100)
    ring_buffer = RingBuffer(memory, 0, MEMORY_BYTES, 3600)
    assert ring_buffer.acquire_lease(MEMORY_BYTES - 100)
    release_lease(memory, stale_lease)
    assert ring_buffer.acquire_lease(MEMORY_BYTES - 100) is None
