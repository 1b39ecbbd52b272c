import cv2
import numpy as np
import pytest

from streamface import demo
from streamface.drawing import text
from streamface.drawing.canvas import to_yuv420
from streamface.drawing.labels import get_track_color
from streamface.drawing.overlay import OCCLUDED_COLOR
from streamface.frame import Face, Frame
from streamface.imaging.image_buffer import ImageBuffer
from streamface.media.files import read_clip
from streamface.stages.overlay import OverlayStage

NOISE = np.random.default_rng(0).integers(0, 256, (361, 481), np.uint8)
BLACK = np.zeros((400, 600, 3), np.uint8)


def open_overlay(detects_faces=False, **options):
    stage = OverlayStage(**options)
    if not detects_faces:
        stage._detect_untracked_faces = lambda _: []
    stage.open()

    def render_overlay(pixels, *faces, t=0.0, file=None):
        image = to_yuv420(ImageBuffer.from_array(pixels))
        original_pixels = image.bgr()
        frame = Frame("a", 0, t, image=image, faces=list(faces), file=file)
        stage.process(frame)
        assert (image.bgr() == original_pixels).all()
        return frame.overlay.bgr().astype(int)

    return render_overlay


def is_blurred(image, box):
    x, y, width, height = box
    region = image[max(0, y) : y + height, max(0, x) : x + width, 1]
    return np.abs(np.diff(region)).max() < 30


def test_label_shows_the_name_then_the_person_id_then_the_track_id():
    render_overlay = open_overlay()

    def render_face(**fields):
        return render_overlay(BLACK, Face((200, 150, 100, 100), **fields)).tobytes()

    assert len({render_face(track=0, person=person) for person in (None, 1, 2)}) == 3
    assert render_face(track=0, person=1) == render_face(track=6, person=1)  # The same colour.
    assert render_face(track=0, person=1, name="Ada") == render_face(track=0, name="Ada")


def test_overlay_draws_occluded_landmarks_in_another_colour():
    points = np.float32([(20 + 60 * (index % 10), 60 + 50 * (index // 10)) for index in range(68)])
    face = Face((0, 0, 600, 900), track=2, landmarks=points, visible=np.arange(68) % 2 == 0)
    image = open_overlay()(BLACK, face)
    for (x, y), visible in zip(points.astype(int), face.visible, strict=True):
        assert image[y, x] == pytest.approx(
            get_track_color(2) if visible else OCCLUDED_COLOR, abs=12
        )


@pytest.mark.parametrize(
    ("angles", "channel", "direction"),
    [((40, 0, 0), 0, (-1, 0)), ((0, 40, 0), 0, (0, -1)), ((0, 0, 90), 2, (0, 1))],
)
def test_overlay_axes_follow_angle_signs(angles, channel, direction):
    yaw, pitch, roll = angles
    image = open_overlay()(BLACK, Face((150, 50, 300, 300), yaw=yaw, pitch=pitch, roll=roll))
    region = image[60:340, 160:440]
    rows, columns = np.nonzero((region.argmax(axis=2) == channel) & (region.max(axis=2) > 200))
    offset = np.array([columns.mean(), rows.mean()]) - 140
    assert offset / np.linalg.norm(offset) == pytest.approx(direction, abs=0.1)


def test_overlay_keeps_inset_while_its_track_is_present():
    render_overlay, box = open_overlay(), (400, 50, 80, 80)
    crop, normalized = np.full((112, 112, 3), (0, 0, 200), np.uint8), NOISE[:112, :112] * 0 + 150
    render_overlay(BLACK, Face(box, track=1, crop=crop, normalized=normalized))
    second_image = render_overlay(BLACK, Face(box, track=1))
    assert [*second_image[350, 35], *second_image[350, 95]] == pytest.approx(
        [0, 0, 200, 150, 150, 150], abs=4
    )
    assert render_overlay(BLACK, Face(box, track=2))[300:].max() < 3


@pytest.mark.parametrize("style", ["landmarks", "blur", "blur-strangers"])
def test_overlay_accepts_any_face_position_and_image_size(style):
    generator, render_overlay = np.random.default_rng(1), open_overlay(style=style)
    for step in range(60):
        pixels = NOISE[: generator.integers(1, 99), : generator.integers(1, 99)]
        box = (*generator.uniform(-150, 150, 2), *generator.uniform(0, 200, 2))
        points = (generator.random((68, 2)) * box[2:] + box[:2]).astype(np.float32)
        name = generator.choice([None, "", "a\nb\0", "😀" * 300, "e\u0301"])
        face = Face(box, 1, step % 3, points, None, points[:, 0] > 0, 10, 20, 30, name=name)
        assert render_overlay(pixels, face, t=step / 9).shape[:2] == pixels.shape


@pytest.mark.parametrize("has_fonts", [True, False])
def test_text_mask_differs_between_names(has_fonts, monkeypatch):
    if not has_fonts:
        monkeypatch.setattr(text, "_find_font", lambda _: None)
    names = ["Jose", "José", "Josè", "Анна", "Олег"]
    if not has_fonts and cv2.__version__ < "5":
        names = ["Jose", "Anna"]
    masks = {text.render_text_mask.__wrapped__(name, 20).tobytes() for name in names}
    assert len(masks) == len(names)


@pytest.mark.parametrize(
    ("style", "name", "expected"),
    [("blur", "Ann", True), ("blur-strangers", None, True), ("blur-strangers", "Ann", False)],
)
def test_blur_selects_faces_by_style_and_name(style, name, expected):
    box = (-20, 150, 90, 100)
    face = Face(box, track=1, name=name, crop=BLACK, normalized=BLACK[..., 0])
    image = open_overlay(style=style)(NOISE, face)
    assert is_blurred(image, box) == expected
    assert np.abs(image[320:, :, 1] - NOISE[320:]).max() <= 2


@pytest.mark.parametrize("track", [1, None])
def test_blur_covers_lost_face_until_hold_timeout(track):
    render_overlay, box = open_overlay(style="blur-strangers"), (100, 100, 60, 60)
    render_overlay(NOISE, Face(box, track=track, name="Ann"))
    assert is_blurred(render_overlay(NOISE, t=2.9), box)
    assert not is_blurred(render_overlay(NOISE, t=3.1), box)


def test_blur_extrapolates_position_of_lost_face():
    render_overlay = open_overlay(style="blur")
    for step in range(6):
        render_overlay(NOISE, Face((100 + 10 * step, 100, 60, 60), track=1), t=step / 25)
    assert is_blurred(render_overlay(NOISE, t=11 / 25), (210, 100, 60, 60))


def test_blur_does_not_persist_between_photos():
    render_overlay, box = open_overlay(style="blur"), (100, 100, 60, 60)
    assert is_blurred(render_overlay(NOISE, Face(box, track=1), file="a.jpg"), box)
    assert not is_blurred(render_overlay(NOISE, t=1, file="b.jpg"), box)


def test_blur_strangers_blurs_untracked_face_and_skips_named_face():
    pixels = next(read_clip(demo.CLIP_PATH))[1].bgr()
    boxes = [
        cv2.boundingRect(points.astype(np.float32))
        for points in np.load(demo.GROUND_TRUTH_PATH)["landmarks"][0]
    ]
    render_overlay = open_overlay(detects_faces=True, style="blur-strangers")
    render_overlay(np.zeros_like(pixels))
    assert not any(is_blurred(pixels.astype(int), box) for box in boxes)
    image = render_overlay(pixels, t=0.04)
    assert [is_blurred(image, box) for box in boxes] == [True, True]
    image = render_overlay(pixels, Face(boxes[0], track=0, name="Ann"), t=0.08)
    assert [is_blurred(image, box) for box in boxes] == [False, True]
