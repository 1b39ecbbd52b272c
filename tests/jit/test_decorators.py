import os
import subprocess
import sys

import pytest

from streamface.jit.decorators import USES_PRIVATE_API

TRACKING_SCRIPT = """
import hashlib, itertools, sys
import streamface
from streamface import demo
from streamface.media.files import read_clip

tracker, digest, face_count = streamface.Tracker(), hashlib.sha256(), 0
for t, image in itertools.islice(read_clip(demo.CLIP_PATH), 60):
    for face in tracker.update(image.gray, t):
        digest.update(face.landmarks.tobytes() + repr(face.yaw).encode())
        face_count += 1
print(digest.hexdigest(), face_count, "numba.np.arraymath" in sys.modules)
"""
INLINED_MODULE = """
from constants import FACTOR
from streamface.jit.decorators import jit_inline

@jit_inline
def scale_value(value):
    return value * FACTOR + {offset}
"""
CALLER_MODULE = """
from inlined import scale_value
from streamface.jit.decorators import jit_compile

@jit_compile
def call_inlined(value):
    return scale_value(value)
"""
CALLER_SCRIPT = """
import sys
from caller import call_inlined
print(call_inlined(10), bool(call_inlined.stats.cache_hits), "numba.np.arraymath" in sys.modules)
"""
# With an unverified version, importing fast_cache would raise ImportError.
LATER_RELEASE_PRELUDE = """
import sys, numba
numba.__version__ = "0.999.0"
sys.modules["streamface.jit.fast_cache"] = None
"""
CHANGED_PRIVATE_API_PRELUDE = """
import numba
numba.__version__ = "0.68.999"
import streamface.jit.fast_cache
streamface.jit.fast_cache.rtsys = object()
"""


def run_script(script, directory):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(directory / "cache")}
    command = [sys.executable, "-c", script]
    return subprocess.check_output(command, cwd=directory, env=environment, text=True).split()


def write_modules(directory, factor, offset):
    (directory / "constants.py").write_text(f"FACTOR = {factor}")
    (directory / "inlined.py").write_text(INLINED_MODULE.format(offset=offset))
    (directory / "caller.py").write_text(CALLER_MODULE)


@pytest.mark.system
def test_cached_tracker_is_bit_identical_and_skips_compiler_import(tmp_path):
    cold_output, cached_output = (run_script(TRACKING_SCRIPT, tmp_path) for _ in range(2))
    assert cold_output[:2] == cached_output[:2]
    assert int(cold_output[1]) > 50
    assert (cold_output[2], cached_output[2]) == ("True", str(not USES_PRIVATE_API))


@pytest.mark.parametrize("prelude", ["", LATER_RELEASE_PRELUDE], ids=["installed", "later"])
@pytest.mark.system
def test_jit_compile_recompiles_after_edit_to_inlined_function_or_constant(tmp_path, prelude):
    # Each edit changes the file's size: Python validates a .pyc by size and whole seconds.
    for factor, offset, expected in [
        (2, 1, ["21", "False"]),
        (2, 1, ["21", "True"]),
        (2, 50, ["70", "False"]),
        (30, 50, ["350", "False"]),
    ]:
        write_modules(tmp_path, factor, offset)
        assert run_script(prelude + CALLER_SCRIPT, tmp_path)[:2] == expected


def test_fast_cache_falls_back_to_standard_loader_if_private_api_changes(tmp_path):
    write_modules(tmp_path, factor=2, offset=1)
    outputs = [run_script(CHANGED_PRIVATE_API_PRELUDE + CALLER_SCRIPT, tmp_path) for _ in range(2)]
    assert outputs == [["21", "False", "True"], ["21", "True", "True"]]
