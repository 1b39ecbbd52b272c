"""Render the demo's clips and their ground truth: python -m tools.render.demo."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from math import pi, sin

import numpy as np

from streamface import demo
from streamface.pose.angles import Pose
from tools.render.albedo import Appearance
from tools.render.heads import SyntheticHead, load_scanned_head
from tools.render.scene import Light, render_head
from tools.render.video import (
    FPS,
    articulate_neck,
    composite_sprite,
    find_unoccluded_points,
    generate_room_background,
    write_video,
)

DURATION_S = 8
_BALL_PX = 64


def _evaluate_sine(time_s: float, period_s: float) -> float:
    return sin(2 * pi * time_s / period_s)


def _render_ball() -> np.ndarray:
    y, x = np.mgrid[-1.05 : 1.05 : _BALL_PX * 1j, -1.05 : 1.05 : _BALL_PX * 1j]
    z = np.sqrt(np.maximum(1 - x * x - y * y, 0))
    stripe = np.clip(6 * np.sin(7 * (x + 0.5 * y + 0.4 * z)), 0, 1)[..., None]
    colour = (1 - stripe) * [200, 120, 30] + stripe * [225, 230, 235]
    shade = 0.45 + 0.55 * np.clip(0.8 * z - 0.4 * x - 0.45 * y, 0, 1)
    return np.dstack([colour * shade[..., None], 255 * np.clip(30 * (1 - np.hypot(x, y)), 0, 1)])


def _render_demo_frames(
    person: SyntheticHead, ground_truth: dict[str, list]
) -> Iterator[np.ndarray]:
    background, ball = generate_room_background(640, 360), _render_ball()
    for time_s in np.arange(DURATION_S * FPS) / FPS:
        expression = {
            "jawOpen": 0.22 * max(_evaluate_sine(time_s, 0.45), 0) * (1 < time_s < 4),
            "mouthSmile": 0.55 * max(-_evaluate_sine(time_s, 8), 0),
            "eyeBlink": max(0.12, 1 - abs(time_s % 3 - 2) / 0.12),
        }
        poses = [
            Pose(
                -42 * _evaluate_sine(time_s, 16 / 3),
                14 * _evaluate_sine(time_s, 4),
                8 * _evaluate_sine(time_s, 8),
            ),
            Pose(
                36 * _evaluate_sine(time_s, 8),
                -11 * _evaluate_sine(time_s, 8 / 3),
                -9 * _evaluate_sine(time_s, 16 / 3),
            ),
        ]
        neck_positions = [(-165, 108, 640), (160, 98, 670)]
        light = Light(55 * _evaluate_sine(time_s, 8), 22, shadows=True)
        image, views, positions = background, [], []
        for mesh, pose, neck in zip(
            [person.build_mesh(expression), load_scanned_head()], poses, neck_positions, strict=True
        ):
            posed_mesh, position = articulate_neck(mesh, pose, neck)
            views.append(render_head(posed_mesh, pose, position, image, light=light))
            positions.append(position)
            image = views[-1].image
        occlusion = composite_sprite(
            image, ball, 220 * (time_s - 4.7), 238 + 10 * _evaluate_sine(time_s, 1.6)
        )
        ground_truth["angles"].append(poses)
        ground_truth["position"].append(positions)
        ground_truth["landmarks"].append([view.landmarks for view in views])
        ground_truth["visible"].append(
            [view.visible & find_unoccluded_points(occlusion, view.landmarks) for view in views]
        )
        yield image


def _render_enrolment_frames(person: SyntheticHead) -> Iterator[np.ndarray]:
    background, mesh = (
        generate_room_background(320, 240, seed=1),
        person.build_mesh({"eyeBlink": 0.12}),
    )
    for time_s in np.arange(3 * FPS) / FPS:
        pose = Pose(40 * _evaluate_sine(time_s, 3), 15 * _evaluate_sine(time_s, 1.5), 0)
        posed_mesh, position = articulate_neck(mesh, pose, (0, 70, 440))
        yield render_head(
            posed_mesh, pose, position, background, light=Light(-10, 15, 0.6, 0.6)
        ).image


def main() -> None:
    appearance = replace(
        Appearance.from_seed(3),
        skin=(118, 150, 200),
        hair=(26, 32, 46),
        iris=(30, 46, 74),
        beard_opacity=0,
    )
    person = SyntheticHead(3, replace(appearance, hair_thickness_mm=15, brow_width_mm=3.6))
    ground_truth: dict[str, list] = defaultdict(list)
    write_video(demo.CLIP_PATH, _render_demo_frames(person, ground_truth))
    write_video(demo.ENROLMENT_CLIP_PATH, _render_enrolment_frames(person), crf=23)
    visible = np.array(ground_truth.pop("visible"))
    arrays = {name: np.array(values, np.float32) for name, values in ground_truth.items()}
    arrays["landmarks"] = np.round(arrays["landmarks"] * 8) / 8
    np.savez_compressed(demo.GROUND_TRUTH_PATH, visible=visible, **arrays)


if __name__ == "__main__":
    main()
