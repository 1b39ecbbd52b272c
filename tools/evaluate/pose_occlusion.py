"""Pose shift when 40% of the landmarks are occluded: python -m tools.evaluate.pose_occlusion.

An occluder enters a static face from each side in turn, stops for a second and withdraws. The shift
is the angular distance from the pose before occlusion.
MediaPipe is included if MEDIAPIPE_PYTHON is set.
"""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from streamface.imaging.landmarks import INNER
from tools.benchmark import mediapipe_peer
from tools.evaluate.aflw import AflwSample, load_samples
from tools.evaluate.rotations import compute_angular_distances, extract_main_faces, to_rotations
from tools.render.video import composite_sprite, find_unoccluded_points, write_video

SIDES = {"left": (1, 0), "right": (-1, 0), "top": (0, 1), "bottom": (0, -1)}
OCCLUDED_FRACTION = 0.4
# The occluder's position on each frame of a pass, from 0 (outside the face) to 1 (fully inserted).
_PROGRESS = np.concatenate(
    [np.zeros(15), np.linspace(0, 1, 20), np.ones(25), np.linspace(1, 0, 10)]
)
_BASELINE_FRAMES, _IS_STATIONARY = slice(10, 15), _PROGRESS == 1


def _create_occluder(
    kind: int, side_px: int, photo: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return a BGRA square: smooth noise (`kind` 0), printed text (1) or skin color (2)."""
    noise = cv2.resize(rng.normal(size=(12, 12, 1)), (side_px, side_px), None, 0, 0, 2)[..., None]
    if kind == 0:
        color = rng.uniform(50, 200, 3) + 35 * noise
    elif kind == 1:
        color = np.full((side_px, side_px, 3), 225.0)
        for y in range(14, side_px, 16):
            text = "".join(rng.choice(list("abcdefghij  "), 60))
            cv2.putText(color := color.astype(np.uint8), text, (2, y), 0, 0.5, (40, 40, 40))
    else:
        color = np.median(photo[230:300, 190:260], axis=(0, 1)) * (1 + 0.06 * noise)
    return np.dstack([color, np.full((side_px, side_px), 255)])


def _render_frames(
    sample: AflwSample, seed: int, visibility: list[np.ndarray]
) -> Iterator[np.ndarray]:
    rng, photo = np.random.default_rng(seed), cv2.imread(sample.path)
    sensor_noise = rng.normal(0, 2, (7, *photo.shape[:2], 1)).astype(np.float32)
    side_px = int(1.5 * np.ptp(sample.points, axis=0).max())
    for side_index, direction in enumerate(np.array(list(SIDES.values()))):
        sprite = _create_occluder((seed + side_index) % 3, side_px, photo, rng)
        center = sample.points.mean(axis=0)
        edge_px = np.quantile((sample.points - center) @ direction, OCCLUDED_FRACTION)
        for index, progress in enumerate(_PROGRESS):
            image, occluder_mask = photo.copy(), np.zeros(photo.shape[:2])
            if progress:
                offset_px = edge_px - (1 - progress) * 0.8 * side_px - side_px / 2
                occluder_mask = composite_sprite(
                    image, sprite, *(center + offset_px * direction - side_px / 2)
                )
            visibility.append(find_unoccluded_points(occluder_mask, sample.points))
            yield np.clip(image + sensor_noise[index % len(sensor_noise)], 0, 255).astype(np.uint8)


def _compute_pose_shifts(rotations: list[Rotation | None]) -> np.ndarray:
    """Return shifts in degrees, indexed by side and frame; NaN where no face was detected."""
    shifts = np.full((len(SIDES), len(_PROGRESS)), np.nan)
    for side, row in enumerate(shifts):
        pass_rotations = rotations[side * len(row) : (side + 1) * len(row)]
        if baseline_rotations := [
            rotation for rotation in pass_rotations[_BASELINE_FRAMES] if rotation is not None
        ]:
            baseline = Rotation.concatenate(baseline_rotations).mean()
            row[:] = [
                np.nan if rotation is None else compute_angular_distances(baseline, rotation)
                for rotation in pass_rotations
            ]
    return shifts


def _estimate_mediapipe_rotations(video: Path) -> list[Rotation | None]:
    """Return the rotation that aligns the first detected mesh with each frame's mesh."""
    meshes = mediapipe_peer.compute_meshes([video])[:, 0].astype(float)
    meshes -= meshes.mean(axis=1, keepdims=True)
    is_detected = ~np.isnan(meshes[:, 0, 0])
    reference_mesh = meshes[is_detected.argmax()]
    return [
        Rotation.align_vectors(mesh, reference_mesh)[0] if has_face else None
        for mesh, has_face in zip(meshes, is_detected, strict=True)
    ]


def render_videos(
    directory: Path, video_count: int, skip_count: int
) -> Iterator[tuple[Path, np.ndarray]]:
    """Yield videos of near-frontal AFLW2000 photos, each with its per-frame landmark visibility."""
    frontal_samples = (
        sample for sample in load_samples() if np.abs(sample.pitch_yaw_roll_deg).max() < 20
    )
    for seed, sample in islice(enumerate(frontal_samples), skip_count, skip_count + video_count):
        visibility: list[np.ndarray] = []
        video = directory / f"{seed}.mp4"
        write_video(video, _render_frames(sample, seed, visibility))
        yield video, np.array(visibility)


def print_report(videos: list[tuple[Path, np.ndarray]]) -> None:
    shifts, visibility_accuracies = defaultdict(list), []
    for video, visibility in videos:
        faces = extract_main_faces(video)
        shifts["streamface"].append(
            _compute_pose_shifts([face and to_rotations([face])[0] for face in faces])
        )
        if mediapipe_peer.is_available():
            shifts["MediaPipe"].append(_compute_pose_shifts(_estimate_mediapipe_rotations(video)))
        is_stationary = np.tile(_IS_STATIONARY, len(SIDES))
        visibility_accuracies += [
            (face.visible == expected)[INNER].mean()
            for face, expected, is_scored in zip(faces, visibility, is_stationary, strict=True)
            if face and is_scored
        ]
    for system, passes in shifts.items():
        occluded_shifts = np.array(passes)[..., _IS_STATIONARY]
        max_shifts = np.fmax.reduce(np.array(passes)[..., _BASELINE_FRAMES.stop :], axis=-1)
        by_side = zip(SIDES, np.nanmean(occluded_shifts, axis=(0, 2)), strict=True)
        print(
            f"{system}: shift {np.nanmean(occluded_shifts):.2f}° while occluded "
            f"({', '.join(f'{side} {shift:.2f}' for side, shift in by_side)}), "
            f"mean maximum per pass {np.nanmean(max_shifts):.2f}°, "
            f"face tracked {np.isfinite(occluded_shifts).mean():.1%}"
        )
    accuracy = np.mean(visibility_accuracies)
    print(f"streamface: `visible` correct for {accuracy:.1%} of the inner points while occluded")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faces", type=int, default=9)
    parser.add_argument("--skip", type=int, default=0, help="photos to skip, for a tuning set")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        print_report(list(render_videos(Path(directory), options.faces, options.skip)))
