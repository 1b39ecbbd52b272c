"""Landmark jitter by tracking method: python -m tools.evaluate.jitter [PHOTO_COUNT].

A photo moves along a known smooth path, with sensor noise, encoded as H.264. Jitter is the RMS
frame-to-frame change of each inner landmark's error, divided by the face size. Lag counts as error.
"""

import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import av
import cv2
import numpy as np

from streamface.detection.landmark_network import measure_landmarks
from streamface.detection.search import compute_face_roi
from streamface.detection.verification import find_faces
from streamface.frame import Face
from streamface.graph.runtime.synchronous_runner import SynchronousRunner
from streamface.imaging.image_buffer import ImageBuffer
from streamface.imaging.landmarks import INNER, POINT_COUNT
from streamface.imaging.roi import (
    Roi,
    compute_landmark_roi,
    map_crop_to_image,
    map_image_to_crop,
)
from streamface.jit.decorators import jit_compile
from streamface.tracking.motion import (
    DX,
    DY,
    PADDED_POINT_COUNT,
    RIGID_PARAMETER_COUNT,
    XX,
    YY,
    fit_motion,
)
from streamface.tracking.phase_tracker import CROP_PX, PhaseTracker
from streamface.tracking.track import FaceTrack
from tools.benchmark import mediapipe_peer
from tools.evaluate import aflw
from tools.render.video import FPS, write_video

_FRAME_SIZE = (640, 480)
_FRAME_COUNT, _WARMUP_FRAME_COUNT = 150, 5


def read_gray_frames(path: Path) -> Iterator[np.ndarray]:
    with av.open(str(path)) as container:
        for frame in container.decode(video=0):
            yield frame.to_ndarray(format="yuv420p")[: frame.height]


def generate_warps(center: np.ndarray, zoom: float, rng: np.random.Generator) -> np.ndarray:
    """Return a 2x3 photo-to-frame transform per frame: sinusoidal translation, roll and zoom."""
    t = np.arange(_FRAME_COUNT)[:, None] / FPS
    waves = np.sin(2 * np.pi * (t * rng.uniform(0.15, 0.5, 4) + rng.random(4)))
    warps = []
    for x, y, roll_deg, log_zoom in waves * [70, 35, 10, 0.1]:
        warps.append(cv2.getRotationMatrix2D(tuple(center), roll_deg, zoom * np.exp(log_zoom)))
        warps[-1][:, 2] += np.add(_FRAME_SIZE, [2 * x, 2 * y]) / 2 - center
    return np.array(warps)


def render_moving_photo(
    photo: np.ndarray, warps: np.ndarray, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    noise = rng.normal(0, 3, (2 * _FRAME_SIZE[1], _FRAME_SIZE[0], 3)).round().astype(np.int16)
    for warp in warps:
        top = rng.integers(_FRAME_SIZE[1])
        warped_photo = cv2.warpAffine(photo, warp, _FRAME_SIZE, borderMode=cv2.BORDER_REPLICATE)
        yield cv2.add(warped_photo, noise[top : top + _FRAME_SIZE[1]], dtype=cv2.CV_8U)


def compute_jitter_and_drift(points: np.ndarray, warps: np.ndarray) -> tuple[float, float]:
    """Return both as fractions of the face size. Drift is the RMS deviation in the photo."""
    homogeneous_points = np.concatenate([points, np.ones((*points.shape[:2], 1))], 2)
    photo_points = (
        homogeneous_points @ np.array([cv2.invertAffineTransform(warp) for warp in warps]).mT
    )
    photo_points = photo_points[_WARMUP_FRAME_COUNT:]
    face_size = np.sqrt(np.ptp(np.nanmean(photo_points, 0), axis=0).prod())
    inner_points = photo_points[:, INNER] / face_size
    changes, deviations = np.diff(inner_points, axis=0), inner_points - np.nanmean(inner_points, 0)
    jitter, drift = (np.sqrt(np.nanmean((offsets**2).sum(2))) for offsets in (changes, deviations))
    return jitter, drift


class OpticalFlowTracker(PhaseTracker):
    """Replaces Gabor phase with OpenCV's pyramidal Lucas-Kanade flow; the shape fit is the same."""

    def reset_jets(
        self, gray: np.ndarray, points: np.ndarray, roi: Roi, rotation: np.ndarray
    ) -> None:
        super().reset_jets(gray, points, roi, rotation)  # Track association still uses the jets.
        self._previous_state = self._crop, _to_crop_columns(points, self._roi)

    def track_points(
        self,
        gray: np.ndarray,
        points: np.ndarray,
        previous_roi: Roi,
        predicted_roi: Roi,
        visible: np.ndarray,
    ) -> tuple[np.ndarray, float]:
        self._update_crop(gray, predicted_roi)
        flow_points, status, _ = cv2.calcOpticalFlowPyrLK(
            self._previous_state[0], self._crop,
            self._previous_state[1][:2, :POINT_COUNT].T.copy(), None,
            winSize=(15, 15), maxLevel=2,
        )  # fmt: skip
        point_columns, confidence = _to_crop_columns(points, previous_roi), visible * status[:, 0]
        points, rotation_rad = _fit_flow(
            point_columns, flow_points.reshape(-1, 2), confidence, self._modes, predicted_roi
        )
        self._previous_state = self._crop, point_columns
        return points, rotation_rad


@jit_compile
def _to_crop_columns(points: np.ndarray, roi: Roi) -> np.ndarray:
    point_columns = np.zeros((3, PADDED_POINT_COUNT), np.float32)
    map_image_to_crop(points, roi, CROP_PX, point_columns)
    return point_columns


@jit_compile
def _fit_flow(
    point_columns: np.ndarray,
    flow_points: np.ndarray,
    confidence: np.ndarray,
    modes: np.ndarray,
    roi: Roi,
) -> tuple[np.ndarray, float]:
    measurements, point_weights = (
        np.zeros((5, PADDED_POINT_COUNT), np.float32),
        np.zeros((2, PADDED_POINT_COUNT), np.float32),
    )
    motion = np.zeros(RIGID_PARAMETER_COUNT + len(modes), np.float32)
    for _ in range(2):
        for point in range(POINT_COUNT):
            measurements[DX, point] = flow_points[point, 0] - point_columns[0, point]
            measurements[DY, point] = flow_points[point, 1] - point_columns[1, point]
            measurements[XX, point] = measurements[YY, point] = 30
            point_weights[0, point] = confidence[point]
        fit_motion(
            point_columns,
            modes,
            len(motion),
            measurements,
            point_weights[0],
            motion,
            point_weights[1],
        )
    return map_crop_to_image(point_columns, roi, CROP_PX), np.hypot(motion[4], motion[5])


def _select_central_face(faces: list[Face]) -> Face:
    return min(
        faces, key=lambda face: np.linalg.norm(face.landmarks.mean(0) - np.divide(_FRAME_SIZE, 2))
    )


def track_by_phase(frames: list[np.ndarray]) -> np.ndarray:
    runner = SynchronousRunner("detect", "track")
    points = np.full((len(frames), POINT_COUNT, 2), np.nan)
    track_id = None
    for index, gray in enumerate(frames):
        if faces := runner.process_image(ImageBuffer.from_array(gray), index / FPS).faces:
            face = next(
                (face for face in faces if face.track == track_id), None
            ) or _select_central_face(faces)
            track_id, points[index] = face.track, face.landmarks
    return points


def track_by_flow(frames: list[np.ndarray]) -> np.ndarray:
    with mock.patch.object(FaceTrack, "motion_tracker_type", OpticalFlowTracker):
        return track_by_phase(frames)


def track_by_network(frames: list[np.ndarray]) -> np.ndarray:
    roi, points = compute_face_roi(_select_central_face(find_faces(frames[0]))), []
    for gray in frames:
        points.append(measure_landmarks(gray, roi).points)
        roi = compute_landmark_roi(points[-1])
    return np.array(points)[..., :2]


def generate_clips(directory: Path, clip_count: int) -> Iterator[tuple[Path, np.ndarray]]:
    """Yield clips of near-frontal AFLW2000 photos (faces of 110 to 220 px) with their warps."""
    frontal_samples = [
        sample for sample in aflw.load_samples() if abs(sample.pitch_yaw_roll_deg).max() < 30
    ]
    for seed, sample in enumerate(
        frontal_samples[:: len(frontal_samples) // clip_count][:clip_count]
    ):
        rng = np.random.default_rng(seed)
        zoom = rng.uniform(110, 220) / np.sqrt(np.ptp(sample.points, 0).prod())
        warps = generate_warps(sample.points.mean(0).astype(float), zoom, rng)
        path = directory / f"{seed}.mp4"
        if not path.exists():
            write_video(path, render_moving_photo(cv2.imread(sample.path), warps, rng), crf=23)
        yield path, warps


def score_tracker(
    directory: Path, clip_count: int, methods: dict[str, Callable[[list[np.ndarray]], np.ndarray]]
) -> dict[str, np.ndarray]:
    """Return each method's mean jitter, drift, and CPU time per frame in seconds."""
    scores_by_method: dict[str, list[list[float]]] = {name: [] for name in methods}
    for path, warps in generate_clips(directory, clip_count):
        frames = list(read_gray_frames(path))
        for name, method in methods.items():
            method(frames[:3])
            start_s = time.process_time()
            points = method(frames)
            cpu_time_s = (time.process_time() - start_s) / len(frames)
            scores_by_method[name].append([*compute_jitter_and_drift(points, warps), cpu_time_s])
        if mediapipe_peer.is_available():
            points = mediapipe_peer.compute_meshes([path])[:, 0, mediapipe_peer.MESH_POINTS, :2]
            scores_by_method.setdefault("MediaPipe", []).append(
                [*compute_jitter_and_drift(points, warps), np.nan]
            )
    return {name: np.mean(values, 0) for name, values in scores_by_method.items()}


def main(clip_count: int) -> None:
    cv2.setNumThreads(1)
    methods = {
        "Gabor phase": track_by_phase,
        "Lucas-Kanade": track_by_flow,
        "network, no search": track_by_network,
    }
    with tempfile.TemporaryDirectory() as directory:
        for name, (jitter, drift, cpu_time_s) in score_tracker(
            Path(directory), clip_count, methods
        ).items():
            print(f"{name:20} jitter {jitter:.3%}   drift {drift:.2%}   {1e3 * cpu_time_s:.2f} ms")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 12)
