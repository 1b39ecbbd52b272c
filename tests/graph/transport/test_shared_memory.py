import os
import sys
from contextlib import closing

import pytest

from streamface.graph.transport.shared_memory import SharedMemory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.mark.parametrize(
    ("platform", "expected_prefix"), [("linux", "/memfd:"), ("darwin", "/dev/shm/")]
)
def test_shared_memory_is_unnamed_ram_without_memfd_create(monkeypatch, platform, expected_prefix):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        memory = SharedMemory(1 << 20)
    with closing(memory):
        target = os.readlink(f"/proc/self/fd/{memory.handle}")
        assert target.startswith(expected_prefix) and target.endswith("(deleted)")
        assert not os.get_inheritable(memory.handle)
        memory.buffer[-5:] = b"frame"
        assert SharedMemory(1 << 20, memory.handle).buffer[-5:] == b"frame"
