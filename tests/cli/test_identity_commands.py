import cv2
import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import streamface
from streamface import cli, demo
from streamface.errors import StreamfaceError, UsageError
from streamface.illumination.normalizer import TIGHT_CROP
from streamface.recognition.gallery import GalleryStore
from streamface.recognition.matcher_registry import load_matcher
from streamface.recognition.sface import load_network
from tests.support.recognition import detect_portrait_face, read_portrait


@pytest.fixture(autouse=True)
def isolated_directory(tmp_path, monkeypatch, caplog):
    """Run in an empty directory, with no SFace model available."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("STREAMFACE_MODELS", raising=False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    load_matcher.cache_clear()
    load_network.cache_clear()
    caplog.set_level("INFO")


def invoke_cli(command_line, *paths):
    arguments = [*command_line.split(), *map(str, paths)]
    result = CliRunner().invoke(cli.streamface, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def save_image(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels[..., ::-1] if pixels.ndim == 3 else pixels).save(path, **options)


def test_enroll_folders_accepts_mixed_formats_and_reports_unusable_files(tmp_path, caplog):
    directory, rotation_exif = tmp_path / "people", Image.Exif()
    rotation_exif[0x0112] = 6
    save_image(
        directory / "Zoë/IMG_1.JPG", np.rot90(read_portrait(0)), exif=rotation_exif, quality=95
    )
    save_image(directory / "Zoë/2.webp", read_portrait(0, 4))
    save_image(directory / "Zoë/group.png", np.hstack([read_portrait(0), read_portrait(1)]))
    save_image(directory / "李雷/a.PNG", read_portrait(1))
    save_image(directory / "Wall/wall.png", np.full((200, 200), 99, np.uint8))
    (directory / "Zoë/phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic" + bytes(64))
    for unusable_name in ("notes.txt", ".DS_Store", "Zoë/cv.pdf", "Zoë/._2.webp", "Zoë/empty.mp4"):
        (directory / unusable_name).touch()
    for _ in range(2):
        invoke_cli("enroll --folders people --gallery g.db --matcher jets")
        assert invoke_cli("gallery list --gallery g.db") == "Zoë\t2\n李雷\t1\n"
    for expected_text in (
        "matcher: jets",
        "times the area",
        "HEIC",
        "cv.pdf",
        "empty.mp4",
        "Wall: not",
    ):
        assert expected_text in caplog.text
    assert "._2" not in caplog.text


def test_enroll_selects_largest_face_and_warns_of_lookalike(tmp_path, caplog):
    small_portrait = cv2.resize(
        read_portrait(0), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA
    )
    save_image(
        tmp_path / "two.png",
        np.hstack([read_portrait(1), np.pad(small_portrait, [(90, 90), (0, 0), (0, 0)])]),
    )
    save_image(tmp_path / "bo.png", read_portrait(1))
    invoke_cli("enroll Bo two.png --gallery g.db --matcher jets")
    invoke_cli("enroll Twin bo.png --gallery g.db")
    assert "Twin's face also matches Bo" in caplog.text
    invoke_cli("gallery rename Bo Bob --gallery g.db")
    invoke_cli("gallery remove Twin --gallery g.db")
    assert invoke_cli("gallery list --gallery g.db") == "Bob\t1\n"


def test_enroll_skips_outlier_photo(tmp_path, caplog):
    for frame_index in (0, 3, 6):
        save_image(tmp_path / f"ada/{frame_index}.png", read_portrait(0, frame_index))
    save_image(tmp_path / "ada/other.png", read_portrait(1))
    invoke_cli("enroll Ada ada --gallery g.db --matcher jets")
    assert "other.png: its face does not match" in caplog.text
    assert invoke_cli("gallery list --gallery g.db") == "Ada\t3\n"


@pytest.mark.parametrize(
    ("command_line", "error", "expected_text"),
    [
        ("enroll Ann --gallery g.db", UsageError, "either a NAME"),
        ("enroll Ann wall.png --folders . --gallery g.db", UsageError, "either a NAME"),
        ("enroll Ann wall.png --gallery g.db --matcher jets", StreamfaceError, "nobody was"),
        ("enroll Ann wall.png --gallery g.db --matcher sface", StreamfaceError, "cannot download"),
        ("gallery list --gallery g.db", StreamfaceError, "no gallery"),
        ("normalize . . --aligned", UsageError, "overwritten"),
        ("normalize wall.png out", StreamfaceError, "add --aligned"),
    ],
)
def test_invalid_command_reports_cause_and_writes_nothing(
    tmp_path, command_line, error, expected_text
):
    save_image(tmp_path / "wall.png", np.full((200, 200), 99, np.uint8))
    with pytest.raises(error, match=expected_text):
        invoke_cli(command_line)
    assert [path.name for path in tmp_path.iterdir() if path.name != "hub"] == ["wall.png"]


def test_enroll_without_sface_fails_and_creates_no_gallery(tmp_path):
    save_image(tmp_path / "ada.png", read_portrait(0))
    with pytest.raises(StreamfaceError, match=r"cannot download the sface.*--matcher jets"):
        invoke_cli("enroll Ada ada.png --gallery g.db")
    assert not (tmp_path / "g.db").exists()


def test_rebuild_changes_the_matcher_without_the_photos(tmp_path, shared_models):
    save_image(tmp_path / "ada.png", read_portrait(0))
    invoke_cli("enroll Ada ada.png --gallery g.db --matcher jets")
    with pytest.raises(UsageError, match="uses the jets matcher"):
        invoke_cli("enroll Ada ada.png --gallery g.db --matcher sface")
    (tmp_path / "ada.png").unlink()
    invoke_cli("gallery rebuild --matcher sface --gallery g.db")
    with GalleryStore("g.db") as gallery:
        matcher, people = gallery.read_snapshot()
    assert (matcher.name, people["Ada"].size) == ("sface", 128)
    assert f"ready at {shared_models}" in invoke_cli("models")


@pytest.mark.system
def test_person_enrolled_from_clip_is_identified_within_one_second():
    invoke_cli("enroll Ada --gallery g.db --matcher jets", demo.ENROLMENT_CLIP_PATH)
    with pytest.raises(StreamfaceError, match="nobody was enrolled"):
        invoke_cli("enroll Both --gallery g.db", demo.CLIP_PATH)
    events = list(streamface.analyze(demo.CLIP_PATH, gallery="g.db"))
    decisions = [event for event in events if event.type == "identity"]
    assert {event.name for event in decisions if event.t <= 1} == {"Ada", None}
    named_faces = [
        face for event in events if event.type == "pose" for face in event.faces if face.name
    ]
    assert len(named_faces) > 150
    assert all(face.box[0] < 320 for face in named_faces)


def test_normalize_keeps_stems_and_sizes(tmp_path):
    save_image(tmp_path / "in/a.b.JPG", read_portrait(0) // 4)
    (tmp_path / "in/broken.png").write_text("not an image")
    invoke_cli("normalize in out")
    invoke_cli("normalize in/a.b.JPG tight --aligned")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["a.b.png"]
    assert cv2.imread("out/a.b.png", cv2.IMREAD_UNCHANGED).shape == (112, 112)
    assert cv2.imread("tight/a.b.png", cv2.IMREAD_UNCHANGED).shape == (360, 320)
    save_image(tmp_path / "in/a.b.png", read_portrait(0))
    with pytest.raises(UsageError, match="would both become"):
        invoke_cli("normalize in out")


@pytest.mark.system
def test_normalize_with_custom_dictionaries_removes_trained_shadow(tmp_path):
    def crop_tight_face(head_index, frame_index):
        return cv2.cvtColor(detect_portrait_face(head_index, frame_index).crop, cv2.COLOR_BGR2GRAY)[
            TIGHT_CROP
        ]

    def apply_stripe_shadow(image):
        return (image * (0.2 + 0.15 * np.sin(np.arange(75) / 3))[:, None]).astype(np.uint8)

    for head_index in (0, 1):
        save_image(tmp_path / f"good/{head_index}.png", crop_tight_face(head_index, 0))
        save_image(
            tmp_path / f"bad/{head_index}_blinds.png",
            apply_stripe_shadow(crop_tight_face(head_index, 0)),
        )
    save_image(tmp_path / "new.png", apply_stripe_shadow(crop_tight_face(0, 4)))
    invoke_cli("train illumination bad good --aligned --faces 100 -o own.npz")
    invoke_cli("normalize new.png own.png --aligned --dictionaries own.npz")
    invoke_cli("normalize new.png shipped.png --aligned")
    custom_correlation, builtin_correlation = (
        np.corrcoef(cv2.imread(name, 0).ravel(), crop_tight_face(0, 4).ravel())[0, 1]
        for name in ("own.png", "shipped.png")
    )
    assert custom_correlation > max(builtin_correlation, 0.8)
