import json
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest

from streamface.appearance.annotations import read_points
from streamface.cli.train import command
from streamface.cli.training_data import list_annotated_images, read_view_crops
from streamface.errors import StreamfaceError
from tools.reproduce.views_data import FIVE_PANS_DEG, load_pointing_images


def run_streamface(*arguments, expected_status=0):
    command_line = [sys.executable, "-m", "streamface", *map(str, arguments)]
    process = subprocess.run(command_line, capture_output=True, text=True, timeout=600)
    assert process.returncode == expected_status, process.stderr
    return process


def extract_extra_fields(directory, *arguments):
    """Return the `extra` field of each image's highest-scoring face, keyed by file name."""
    events = map(
        json.loads,
        run_streamface("run", directory, "--events", "-", *arguments).stdout.splitlines(),
    )
    return {
        event["file"]: max(event["faces"], key=lambda face: face["score"])["extra"]
        for event in events
        if event["type"] == "pose" and event["faces"]
    }


def write_image(directory, name, gray):
    directory.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(directory / name), gray)


@pytest.mark.system
def test_trained_aam_locates_landmarks_on_held_out_people(shared_data, tmp_path):
    imm_directory, model_path = shared_data / "imm/images", tmp_path / "models/imm.npz"
    for directory, pattern in (("training", "0[1-8]-*"), ("held_out", "2[01]-*.jpg")):
        (tmp_path / directory).mkdir()
        for path in imm_directory.glob(pattern):
            shutil.copy(path, tmp_path / directory)
    assert (
        "58 points"
        in run_streamface("train", "aam", tmp_path / "training", "-o", model_path).stderr
    )
    extras_by_file = extract_extra_fields(tmp_path / "held_out", "--set", f"aam.model={model_path}")
    errors_px = [
        np.linalg.norm(
            extra["aam"] - read_points(imm_directory / f"{name[:-4]}.asf", (640, 480)), axis=1
        )
        for name, extra in extras_by_file.items()
    ]
    assert len(extras_by_file) == 12
    assert np.mean(errors_px) < 7


@pytest.mark.parametrize("method", ["asrc", "dlsr"])
def test_bundled_view_model_classifies_small_faces(shared_data, tmp_path, method):
    images = load_pointing_images()
    for index, image in enumerate(images):
        write_image(tmp_path, f"{index}.png", image.downscale(36).gray)
    extras_by_file = extract_extra_fields(
        tmp_path, "--pipeline", "coarse-pose", "--set", f"coarse_pose.method={method}"
    )
    is_correct = [
        extras_by_file.get(f"{index}.png") == {"view": FIVE_PANS_DEG[image.label]}
        for index, image in enumerate(images)
    ]
    assert np.mean(is_correct) >= 0.7


@pytest.mark.system
def test_trained_view_model_classifies_held_out_people(shared_data, tmp_path):
    names, model_path = {1: "window", 2: "screen", 3: "door"}, tmp_path / "desk.npz"
    for index, image in enumerate(load_pointing_images()):
        if image.label in names:
            directory = tmp_path / (
                "held_out" if image.person > 7 else f"training/{names[image.label]}"
            )
            write_image(directory, f"{names[image.label]}-{index}.PNG", image.downscale(48).gray)
    run_streamface("train", "coarse-pose", tmp_path / "training", "--out", model_path)
    extras_by_file = extract_extra_fields(
        tmp_path / "held_out", "--pipeline=coarse-pose", f"--set=coarse_pose.model={model_path}"
    )
    assert (
        sum(name.startswith(extra["view"]) for name, extra in extras_by_file.items()) >= 22
    )  # Of 27.


def test_train_never_overwrites_an_input(tmp_path):
    write_image(tmp_path, "a.png", np.zeros((9, 9), np.uint8))
    (tmp_path / "a.pts").write_text("mine")
    stderr = run_streamface(
        "train", "aam", tmp_path, "-o", tmp_path / "a.pts", expected_status=2
    ).stderr
    assert "is also an input" in stderr
    assert (tmp_path / "a.pts").read_text() == "mine"


def test_train_expands_a_tilde_in_the_output_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    with pytest.raises(StreamfaceError, match="usable reference image"):
        command.main(["illumination", ".", ".", "--out=~/models/a.npz"], standalone_mode=False)
    assert (tmp_path / "home/models").is_dir() and not (tmp_path / "~").exists()


def test_list_annotated_images_pairs_annotations_with_images(tmp_path, caplog):
    for name in [
        "A.JPG",
        "a.pts",
        "._a.pts",
        "alone.asf",
        "in/b.png",
        "in/b.png.ASF",
        ".old/c.pts",
    ]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    pairs = [(image.name, annotation.name) for image, annotation in list_annotated_images(tmp_path)]
    assert pairs == [("A.JPG", "a.pts"), ("b.png", "b.png.ASF")]
    assert "alone.asf" in caplog.text
    (tmp_path / "a.png").touch()
    with pytest.raises(StreamfaceError, match=r"matches both A\.JPG and a\.png"):
        list_annotated_images(tmp_path)


def test_read_view_crops_returns_integer_labels_for_numeric_directories(tmp_path):
    write_image(tmp_path, "blank.png", np.zeros((30, 30), np.uint8))
    images = {name: [tmp_path / "blank.png"] for name in ("-30", "+30")}
    rng = np.random.default_rng(0)
    assert set(read_view_crops(images, True, rng)[1]) == {-30, 30}
    with pytest.raises(StreamfaceError, match="--aligned"):
        read_view_crops(images, False, rng)
