import os

import numpy as np
import pytest

from streamface.errors import StreamfaceError
from streamface.models.files import load_model, save_model

ARRAYS = {"weights": np.arange(1000.0)}


def test_load_model_rejects_corrupt_byte_or_returns_original_arrays(tmp_path):
    path = tmp_path / "model.npz"
    save_model(path, "toy", 1, ARRAYS)
    content, rng, rejection_count = path.read_bytes(), np.random.default_rng(0), 0
    for offset in range(len(content)):
        corrupted_bytes = bytearray(content)
        corrupted_bytes[offset] ^= int(rng.integers(1, 256))
        path.write_bytes(corrupted_bytes)
        try:
            arrays = load_model(path, "toy", 1)
        except StreamfaceError as error:
            rejection_count += "model.npz" in str(error)
        else:
            assert all(np.array_equal(array, ARRAYS["weights"]) for array in arrays.values())
    assert rejection_count > len(content) / 2


@pytest.mark.skipif(os.name == "nt", reason="needs links, pipes and permission bits")
def test_save_model_keeps_a_link_and_a_pipe(tmp_path):
    target, link, pipe = (tmp_path / name for name in ("real", "link", "pipe"))
    target.touch(0o644)
    link.symlink_to(target)
    save_model(link, "toy", 1, ARRAYS)
    assert target.stat().st_mode & 0o777 == 0o600
    assert np.array_equal(load_model(target, "toy", 1)["weights"], ARRAYS["weights"])

    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        save_model(pipe, "toy", 1, ARRAYS)
        assert reader.read() == target.read_bytes()
    assert pipe.is_fifo()


@pytest.mark.skipif(os.name == "nt", reason="needs permission bits")
def test_save_model_creates_the_file_private_under_any_umask(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "chmod")  # The mode must be right from creation.
    previous_umask = os.umask(0)
    try:
        save_model(tmp_path / "model.npz", "toy", 1, ARRAYS)
    finally:
        os.umask(previous_umask)
    modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.iterdir()}
    assert modes == {"model.npz": 0o600}
