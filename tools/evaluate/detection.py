"""Face detection on held-out photos: python -m tools.evaluate.detection DATA_DIRECTORY.

Reports recall and false positives on WIDER FACE's validation set, and recall per FairFace group.
"""

import csv
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import scipy.io

from streamface.detection.search import MIN_FACE_FRACTION, MIN_FACE_PX, compute_face_roi
from streamface.detection.verification import find_faces
from streamface.frame import Face

_FAIRFACE_PHOTO_COUNT = 2100


def _list_wider_scenes(data_directory: Path) -> Iterator[tuple[Path, np.ndarray, np.ndarray]]:
    """Yield each validation photo on disk, its boxes, and a mask of the clear faces."""
    root = data_directory / "wider/data"
    table = scipy.io.loadmat(root / "wider_face_split/wider_face_val.mat")
    for event_index, (event_name,) in enumerate(table["event_list"][:, 0]):
        for photo_index, (name,) in enumerate(table["file_list"][event_index, 0][:, 0]):
            path = root / f"WIDER_val/images/{event_name}/{name}.jpg"
            if path.exists():
                boxes, invalid_flags, occlusion = (
                    table[f"{key}_list"][event_index, 0][photo_index, 0]
                    for key in ("face_bbx", "invalid_label", "occlusion_label")
                )
                yield path, boxes.astype(float), (invalid_flags[:, 0] == 0) & (occlusion[:, 0] < 2)


def _match_boxes(face: Face, boxes: np.ndarray) -> np.ndarray:
    roi = compute_face_roi(face)
    distances = np.hypot(*(boxes[:, :2] + boxes[:, 2:] * [0.5, 0.6] - roi[:2]).T)
    return (distances < 0.4 * boxes[:, 3]) & (roi.side < 3 * boxes[:, 3])


def evaluate_wider_face(data_directory: Path) -> None:
    expected_count = detected_count = reported_count = false_positive_count = 0
    for path, boxes, is_clear in _list_wider_scenes(data_directory):
        gray = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
        matches = np.array([_match_boxes(face, boxes) for face in find_faces(gray)], bool)
        matches = matches.reshape(-1, len(boxes))
        in_range = is_clear & (boxes[:, 3] >= max(MIN_FACE_PX, MIN_FACE_FRACTION * min(gray.shape)))
        expected_count += in_range.sum()
        detected_count += (in_range & matches.any(0)).sum()
        reported_count += len(matches)
        false_positive_count += (~matches.any(1)).sum()

    print(
        f"WIDER FACE: {detected_count / expected_count:.1%} of {expected_count} detected, "
        f"{false_positive_count / reported_count:.1%} false positives"
    )


def evaluate_fairface(data_directory: Path) -> None:
    hits_by_group = defaultdict(list)
    with open(data_directory / "fairface/fairface_label_val.csv") as label_file:
        for row in list(csv.DictReader(label_file))[:_FAIRFACE_PHOTO_COUNT]:
            gray = cv2.imread(
                str(data_directory / "fairface/fair_face" / row["file"]), cv2.IMREAD_GRAYSCALE
            )
            hits_by_group[row["race"]].append(any(face.box[3] > 80 for face in find_faces(gray)))
    for group, hits in sorted(hits_by_group.items()):
        print(f"FairFace, {group:16} {np.mean(hits):.1%} of {len(hits)} detected")


if __name__ == "__main__":
    cv2.setNumThreads(1)
    evaluate_wider_face(Path(sys.argv[1]))
    evaluate_fairface(Path(sys.argv[1]))
