import os
import shutil
import signal
import tempfile

import hypothesis
import pytest

from streamface.system.runtime_directory import ensure_runtime_directory
from tools.shared import DATA, MODELS

# No test may download, and thread pools only add contention on small arrays.
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# A shell's background job ignores SIGINT, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Every run generates the same examples, whatever the load or the results of earlier runs.
hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def state_directory(tmp_path_factory):
    """Keep the fingerprints of test outputs out of the user's state directory."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session")
def shared_data():
    if not DATA.is_dir():
        pytest.skip("needs the evaluation data in ../shared")
    return DATA


@pytest.fixture
def shared_models(shared_data, monkeypatch):
    monkeypatch.setenv("STREAMFACE_MODELS", str(MODELS))
    return MODELS


@pytest.fixture(scope="session")
def find_program():
    def find_executable(name):
        return shutil.which(name) or pytest.skip(f"needs {name} on PATH")

    return find_executable


@pytest.fixture
def runtime_directory(monkeypatch):
    """A per-user directory for this test alone, with a path short enough for a socket."""
    with tempfile.TemporaryDirectory() as directory:
        monkeypatch.setenv("STREAMFACE_RUNTIME_DIR", directory)
        yield ensure_runtime_directory()


def _fail_skipped_tests():
    report = yield
    if report.skipped and os.environ.get("STREAMFACE_NO_SKIPS"):
        report.outcome = "failed"
    return report


pytest_runtest_makereport = pytest_make_collect_report = pytest.hookimpl(wrapper=True)(
    _fail_skipped_tests
)
