"""The track life cycle, through the `detect` and `track` stages, on synthetic scenes."""

import cv2
import numpy as np
import pytest

from streamface.graph.runtime.synchronous_runner import SynchronousRunner
from streamface.imaging.image_buffer import ImageBuffer
from streamface.imaging.landmarks import INNER, MOUTH, NOSE
from tests.support.scenes import HeadPlacement, render_head, render_scene

FPS = 25


def track_faces(images):
    """Return a list of faces per image."""
    runner = SynchronousRunner("detect", "track")
    return [
        runner.process_image(ImageBuffer.from_array(image), index / FPS).faces
        for index, image in enumerate(images)
    ]


def get_track_ids(frames):
    return [[face.track for face in faces] for faces in frames]


def test_tracker_follows_translation_with_low_jitter_and_drift():
    x_positions = 320 + 90 * np.sin(np.arange(80) / 9)
    frames = track_faces(render_head(x=x) for x in x_positions)
    assert get_track_ids(frames) == [[0]] * 80
    relative_points = np.array([faces[0].landmarks for faces in frames])[:, INNER]
    relative_points[..., 0] -= x_positions[:, None]
    assert np.linalg.norm(np.diff(relative_points[10:], axis=0), axis=2).mean() < 0.12
    assert np.linalg.norm(relative_points[-1] - relative_points[10], axis=1).mean() < 1


def test_tracker_keeps_track_through_full_roll():
    frames = track_faces(render_head(roll_deg=roll_deg) for roll_deg in range(0, 361, 5))
    assert get_track_ids(frames) == [[0]] * 73
    assert np.abs(frames[-1][0].landmarks - frames[0][0].landmarks).mean() < 1.5


def test_tracker_keeps_track_through_fast_motion_and_dropped_frames():
    x_positions = [150, 150, 150, 175, 205, 240, 270, 270, 320, 320, 290, 250]
    frames = track_faces(render_head(x=x) for x in x_positions)
    assert get_track_ids(frames) == [[0]] * len(x_positions)
    actual_positions = [faces[0].landmarks[:, 0].mean() for faces in frames]
    assert actual_positions == pytest.approx(x_positions, abs=5)


@pytest.mark.parametrize("empty_count", [26, 29, 31])
def test_tracker_starts_track_within_300_ms(empty_count):
    frames = track_faces([render_scene()] * empty_count + [render_head(1, x=500, y=100)] * 8)
    assert get_track_ids(frames)[empty_count + 7] == [0]


@pytest.mark.parametrize(("absence_s", "expected_id"), [(2.9, 0), (4, 1)])
def test_tracker_resumes_lost_track_only_before_timeout(absence_s, expected_id):
    face_images = [render_head()] * 10
    images = face_images + [render_scene()] * int(absence_s * FPS) + face_images
    track_ids = get_track_ids(track_faces(images))
    assert not any(track_ids[10:-10])
    assert track_ids[-1] == [expected_id]


@pytest.mark.parametrize("empty_count", [0, 20])
def test_tracker_starts_new_track_for_different_person_at_same_position(empty_count):
    images = [render_head(0)] * 10 + [render_scene()] * empty_count + [render_head(1)] * 10
    track_ids = get_track_ids(track_faces(images))
    assert [0] not in track_ids[10:]
    assert track_ids[-1] == [1]


@pytest.mark.parametrize("step_px", [3, 8])
@pytest.mark.parametrize(("rear_index", "front_index"), [(0, 1), (1, 0)])
def test_tracker_keeps_ids_of_crossing_faces(step_px, rear_index, front_index):
    frames = track_faces(
        render_scene(HeadPlacement(rear_index, x, 176), HeadPlacement(front_index, 640 - x, 184))
        for x in range(140, 500, step_px)
    )
    initial_ids, final_ids = get_track_ids(
        sorted(faces, key=lambda face: face.box[0]) for faces in (frames[0], frames[-1])
    )
    assert len(initial_ids) == 2
    assert initial_ids == final_ids[::-1]


def test_tracker_ends_tracks_at_scene_cut():
    ramp = np.tile(np.linspace(0, 110, 640).astype(np.uint8), (360, 1))
    image = render_scene(HeadPlacement(), background_level=60)
    frames = track_faces([cv2.add(image, ramp)] * 5 + [cv2.add(image, ramp[:, ::-1].copy())])
    assert get_track_ids(frames) == [[0]] * 5 + [[1]]


def test_tracker_keeps_track_through_brightness_change():
    image = render_head()
    assert get_track_ids(track_faces([image] * 5 + [image // 3] * 5 + [image] * 5)) == [[0]] * 15


def test_tracker_flags_occluded_points_without_moving_them_and_recovers():
    image = render_head()
    unoccluded_face = track_faces([image] * 12)[-1][0]
    final_top = int(unoccluded_face.landmarks[33, 1]) + 3
    blocks = np.random.default_rng(0).integers(20, 90, (30, 30), np.uint8)
    occluder = blocks.repeat(6, 0).repeat(6, 1)[:80]
    occluder_tops = [*range(280, final_top, -4), *[final_top] * 20]
    occluded_images = [image.copy() for _ in occluder_tops]
    for occluded_image, top in zip(occluded_images, occluder_tops, strict=True):
        occluded_image[top : top + 80, 230:410] = occluder
    frames = track_faces([image] * 12 + occluded_images + [image] * 15)
    occluded_face = frames[11 + len(occluder_tops)][0]
    assert not occluded_face.visible[MOUTH].any()
    assert occluded_face.visible[17:29].all()
    assert np.abs(occluded_face.landmarks - unoccluded_face.landmarks)[NOSE].max() < 1.5
    assert frames[-1][0].visible[INNER].all()


def test_tracker_marks_points_outside_image_invisible():
    face = track_faces(render_head(x=x) for x in range(100, 14, -3))[-1][0]
    is_outside = face.landmarks[:, 0] < -0.5
    assert is_outside.any()
    assert not face.visible[is_outside].any()


def test_tracker_keeps_track_through_resolution_change():
    image = render_head(x=400)
    frames = track_faces([image] * 5 + [cv2.resize(image, (960, 540))] * 5)
    assert get_track_ids(frames) == [[0]] * 10
    assert frames[-1][0].landmarks == pytest.approx(1.5 * frames[4][0].landmarks, abs=3)


@pytest.mark.parametrize("shape", [(1, 1), (5, 300), (2000, 9), (40, 40)])
def test_tracker_returns_no_faces_for_degenerate_image_sizes(shape):
    assert track_faces([np.zeros(shape, np.uint8)] * 3) == [[]] * 3


def test_tracker_keeps_id_through_three_seconds_of_occlusion():
    image = render_head()
    occluded_images = [
        cv2.rectangle(image.copy(), (230, top), (410, top + 180), 40, -1)
        for top in [*range(280, 90, -6), *[90] * 55, *range(90, 280, 6)]
    ]
    track_ids = get_track_ids(track_faces([image] * 12 + occluded_images + [image] * 3))
    assert track_ids.count([]) > 2 * FPS
    assert set().union(*track_ids) == {0}
    assert track_ids[-1] == [0]
