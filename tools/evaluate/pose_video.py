"""End-to-end pose error on rendered video: python -m tools.evaluate.pose_video.

The heads rotate about all three axes, talk and smile under a moving light. None is training data.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from streamface.pose.angles import Pose
from tools.evaluate.rotations import (
    compute_euler_errors,
    extract_main_faces,
    remove_offset,
    to_rotations,
)
from tools.render.heads import SyntheticHead, load_scanned_head
from tools.render.scene import Light, render_head
from tools.render.video import FPS, articulate_neck, generate_room_background, write_video

DURATION_S = 6
# Yaw, pitch and roll. Every third head uses the profile amplitudes.
_TYPICAL_AMPLITUDE_DEG, _PROFILE_AMPLITUDE_DEG = np.array([50, 25, 15]), np.array([88, 25, 10])


def _render_frames(seed: int, ground_truth: list[list[float]]) -> Iterator[np.ndarray]:
    rng, background = np.random.default_rng(seed), generate_room_background(480, 360, seed)
    person = SyntheticHead(1000 + seed) if seed else None
    amplitude_deg = (
        _PROFILE_AMPLITUDE_DEG if seed % 3 == 2 else _TYPICAL_AMPLITUDE_DEG
    ) * rng.choice([-1, 1], 3)
    periods_s = np.array([6, 3.7, 4.9]) * rng.uniform(0.9, 1.1, 3)
    neck_position = rng.uniform([-60, 40, 600], [60, 80, 750])
    for t in np.arange(DURATION_S * FPS) / FPS:
        pose = Pose(*amplitude_deg * np.sin(2 * np.pi * t / periods_s))
        blend_shapes = {
            "jawOpen": 0.3 * max(np.sin(11 * t), 0),
            "mouthSmile": 0.6 * max(-np.sin(t), 0),
        }
        mesh, position = articulate_neck(
            person.build_mesh(blend_shapes) if person else load_scanned_head(), pose, neck_position
        )
        light = Light(45 * np.sin(t + seed), 20, shadows=True)
        ground_truth.append([*pose, *position])
        yield render_head(mesh, pose, position, background, light=light).image


def render_videos(
    directory: Path, video_count: int, skip_count: int
) -> Iterator[tuple[Path, np.ndarray]]:
    """Yield videos with their per-frame angles and position. Seed 0 renders the scanned head."""
    for seed in range(skip_count, skip_count + video_count):
        ground_truth: list[list[float]] = []
        write_video(directory / f"{seed}.mp4", _render_frames(seed, ground_truth))
        yield directory / f"{seed}.mp4", np.array(ground_truth)


def print_report(videos: list[tuple[Path, np.ndarray]]) -> None:
    faces = [face for video, _ in videos for face in extract_main_faces(video)]
    ground_truth = np.vstack([rows for _, rows in videos])
    is_detected, detected_faces = (
        np.array([bool(face) for face in faces]),
        [face for face in faces if face],
    )
    labels = Rotation.from_matrix([Pose(*row[:3]).matrix() for row in ground_truth[is_detected]])
    estimates = to_rotations(detected_faces)
    aligned_estimates, offset_deg = remove_offset(estimates, labels)
    is_profile = np.abs(ground_truth[:, 0]) >= 60
    for name, mask in [
        ("all", is_profile | True),
        ("yaw under 60°", ~is_profile),
        ("over 60°", is_profile),
    ]:
        raw_errors, errors = (
            compute_euler_errors(rotations, labels)[mask[is_detected]]
            for rotations in (estimates, aligned_estimates)
        )
        yaw, pitch, roll = raw_errors.mean(axis=0)
        print(
            f"{name:14} detected {is_detected[mask].mean():6.1%}, error {raw_errors.mean():.2f}° "
            f"(yaw {yaw:.2f}, pitch {pitch:.2f}, roll {roll:.2f}); "
            f"without a constant offset of {offset_deg:.1f}°: "
            f"{errors.mean():.2f}°"
        )
    position_errors = np.linalg.norm(
        [face.position for face in detected_faces] - ground_truth[is_detected, 3:], axis=1
    )
    print(
        f"position error {np.mean(position_errors / ground_truth[is_detected, 5]):.1%} "
        "of the distance"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--heads", type=int, default=6)
    parser.add_argument("--skip", type=int, default=0, help="heads to skip, for a tuning set")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        print_report(list(render_videos(Path(directory), options.heads, options.skip)))
