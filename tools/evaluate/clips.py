"""Tracking recall and false positives on real clips: python -m tools.evaluate.clips [CLIP...].

YuNet is the reference, on about five frames per second. A clear face has a YuNet score of at least
0.85 and a side of at least 32 px. A reported face is a false positive if YuNet, at a score
threshold of 0.3, detects it neither in the frame nor in an enlarged crop.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np

from streamface.detection.search import compute_face_roi
from streamface.detection.yunet import detect_faces
from streamface.frame import Face
from streamface.graph.runtime.synchronous_runner import SynchronousRunner
from streamface.imaging.image_buffer import ImageBuffer
from streamface.imaging.roi import compute_landmark_roi
from tools.shared import DATA

_SCORED_FRAMES_PER_S = 5


class TrackingCounts(NamedTuple):
    clear_count: int
    tracked_count: int
    reported_count: int
    false_positives: int
    tracks: int


def track_clip(path: Path) -> Iterator[tuple[np.ndarray | None, list[Face]]]:
    """Yield each frame's BGR image (None if the frame is not scored) and its tracked faces."""
    runner = SynchronousRunner("detect", "track")
    with av.open(str(path)) as container:
        fps = float(container.streams.video[0].guessed_rate)
        for index, frame in enumerate(container.decode(video=0)):
            gray = frame.to_ndarray(format="yuv420p")[: frame.height]
            faces = runner.process_image(ImageBuffer.from_array(gray), index / fps).faces
            is_scored = index % round(fps / _SCORED_FRAMES_PER_S + 1) == 1
            yield frame.to_ndarray(format="bgr24") if is_scored else None, faces


def _is_same_face(detection: Face, face: Face) -> bool:
    return (
        compute_face_roi(detection).get_relative_distance(compute_face_roi(face)) < 0.3
        and 0.5 < detection.box[3] / face.box[3] < 2.5
    )


def _is_face(bgr: np.ndarray, face: Face) -> bool:
    roi = compute_landmark_roi(np.column_stack([face.landmarks, face.depth]))
    transform = roi._replace(side=1.6 * roi.side).get_crop_transform(128)
    crop = cv2.warpAffine(bgr, transform, (128, 128), flags=cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR)
    return any(
        _is_same_face(detection, Face((36, 36, 56, 56))) for detection in detect_faces(crop, 0.3)
    )


def count_tracking_results(path: Path) -> TrackingCounts:
    counts, track_ids = np.zeros(4, int), set()
    for bgr, faces in track_clip(path):
        track_ids.update(face.track for face in faces)
        if bgr is not None:
            detections = detect_faces(bgr, 0.3)
            clear_detections = [
                detection
                for detection in detections
                if detection.score >= 0.85 and min(detection.box[2:]) >= 32
            ]
            tracked_count = sum(
                any(_is_same_face(detection, face) for face in faces)
                for detection in clear_detections
            )
            unmatched_faces = [
                face
                for face in faces
                if not any(_is_same_face(detection, face) for detection in detections)
            ]
            counts += (
                len(clear_detections),
                tracked_count,
                len(faces),
                sum(not _is_face(bgr, face) for face in unmatched_faces),
            )
    return TrackingCounts(*counts.tolist(), len(track_ids))


def main(paths: list[Path]) -> None:
    cv2.setNumThreads(1)
    clip_counts = []
    for path in paths:
        clip_counts.append(count_tracking_results(path))
        print(f"{path.name:32} {clip_counts[-1]}", flush=True)
    total = TrackingCounts(*np.sum(clip_counts, 0))
    recalls = [
        counts.tracked_count / counts.clear_count for counts in clip_counts if counts.clear_count
    ]
    recall = total.tracked_count / total.clear_count
    print(f"clear faces tracked: {recall:.1%} overall, {np.mean(recalls):.1%} averaged over clips")
    print(f"false positives: {total.false_positives / total.reported_count:.2%} of reported faces")


if __name__ == "__main__":
    all_clips = sorted(
        path for path in (DATA / "video").iterdir() if path.suffix not in (".csv", ".md")
    )
    main([Path(name) for name in sys.argv[1:]] or all_clips)
