"""The pose stage's cost for one face in video: python -m tools.benchmark.pose."""

from time import perf_counter

import numpy as np

from streamface.face_shape import load_face_shape
from streamface.frame import Face, Frame
from streamface.pose.angles import Pose
from streamface.stages.pose import PoseStage


def _generate_frames(amplitude_deg: float, occluded_count: int) -> list[Frame]:
    shape, frames = load_face_shape(), []
    for t in np.arange(3000) / 30:
        rotation = Pose(amplitude_deg * np.sin(t), amplitude_deg / 3 * np.sin(1.3 * t), 5).matrix()
        points = (shape.mean_mm @ rotation.T + 240).astype(np.float32)
        visible = shape.facing(rotation) & (np.arange(68) < 68 - occluded_count)
        face = Face((0, 0, 1, 1), 1, 0, points[:, :2].copy(), points[:, 2].copy(), visible)
        frames.append(Frame("benchmark", t=float(t), width=640, height=480, faces=[face]))
    return frames


def main() -> None:
    for case, amplitude_deg, occluded_count in [
        ("facing the camera", 5, 0),
        ("turning to ±80°", 80, 0),
        ("turning, 40% occluded", 80, 27),
    ]:
        stage, (warmup_frame, *frames) = (
            PoseStage(),
            _generate_frames(amplitude_deg, occluded_count),
        )
        stage.open()
        stage.process(warmup_frame)
        start_s = perf_counter()
        for frame in frames:
            stage.process(frame)
        print(f"{case:22} {(perf_counter() - start_s) / len(frames) * 1e6:5.1f} µs per face")


if __name__ == "__main__":
    main()
