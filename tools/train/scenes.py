"""Label the faces in ordinary photos: python -m tools.train.scenes DATA WORK.

Two detectors label each photo. Writes WORK/scenes.npz, with the grey photos and their boxes.
"""

import sys
from pathlib import Path

import cv2
import numpy as np
import openvino
from tqdm import tqdm

from streamface.detection.yunet import detect_faces
from tools.shared import SHARED
from tools.train.image_archive import encode_image, save_images

_SCENE_SIDE_PX, _DETECTION_SIDE_PX = 512, 640
_FLOWER_COUNT = 300
_MIN_CANDIDATE_SCORE = 0.25


def list_scenes(data_directory: Path) -> list[Path]:
    flowers = sorted(data_directory.glob("flowers/flower_photos/*/*.jpg"))
    return [
        *sorted(data_directory.glob("openimages/*.jpg")),
        *sorted(data_directory.glob("animals/*.jpg")),
        *flowers[:: len(flowers) // _FLOWER_COUNT],
    ]


def _resize_to_fit(image: np.ndarray, side_px: int) -> np.ndarray:
    scale = min(side_px / max(image.shape), 1)
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def _detect_with_intel(model: openvino.CompiledModel, bgr: np.ndarray) -> np.ndarray:
    """Rows of centre x, centre y, mean side and score."""
    _, _, height, width = model.input().shape
    scale = min(height / bgr.shape[0], width / bgr.shape[1])
    padded_image = cv2.warpAffine(bgr, np.eye(2, 3) * scale, (width, height))
    rows = model(padded_image.transpose(2, 0, 1)[None].astype(np.float32))[0][0, 0]
    rows = rows[rows[:, 2] > _MIN_CANDIDATE_SCORE]
    corners = rows[:, 3:].reshape(-1, 2, 2) * [width, height] / scale
    return np.column_stack([corners.mean(1), np.ptp(corners, axis=1).mean(1), rows[:, 2]])


def label_faces(intel_model: openvino.CompiledModel, bgr: np.ndarray) -> np.ndarray:
    """Rows of centre x, centre y, mean side, and 1 for a face or 0 for a region to ignore."""
    intel_rows, rows = None, []
    for face in detect_faces(bgr, _MIN_CANDIDATE_SCORE):
        x, y, width, height = face.box
        x, y, side = x + width / 2, y + height / 2, (width + height) / 2
        # Intel's detector is slow and misses small faces, so it only judges the other candidates.
        if side < 40 or not 0.45 < face.score < 0.9:
            if side < 80 or face.score > 0.45:
                rows.append((x, y, side, face.score > 0.75))
            continue
        if intel_rows is None:
            intel_rows = _detect_with_intel(intel_model, bgr)
        matches = np.hypot(*(intel_rows[:, :2] - [x, y]).T) < 0.35 * side
        matches &= abs(np.log(intel_rows[:, 2] / side)) < 0.6
        intel_score = intel_rows[matches, 3].max(initial=0)
        if intel_score or face.score > 0.7:
            rows.append((x, y, side, face.score + 0.45 * intel_score > 1))
    return np.reshape(rows, (-1, 4)).astype(np.float32)


def label_people_near_animals(bgr: np.ndarray) -> np.ndarray:
    """As `label_faces`, with regions to ignore only: both detectors report dogs as faces."""
    rows = [
        (x + width / 2, y + height / 2, (width + height) / 2, False)
        for face in detect_faces(bgr, 0.4)
        for x, y, width, height in [face.box]
        if face.score > 0.88 or height < 45 or (face.score > 0.75 and height < 90)
    ]
    return np.reshape(rows, (-1, 4)).astype(np.float32)


def main(data_directory: Path, work_directory: Path) -> None:
    cv2.setNumThreads(1)
    intel_model = openvino.compile_model(
        SHARED / "teachers/face-detection-adas-0001.xml", "CPU", {"INFERENCE_NUM_THREADS": 1}
    )
    cache_directory = work_directory / "scene_cache"
    cache_directory.mkdir(parents=True, exist_ok=True)
    paths, encoded_images, boxes = [], [], []
    for path in tqdm(list_scenes(data_directory), unit="photo", disable=None):
        cache_path = cache_directory / f"{path.stem}.npz"
        if not cache_path.exists():
            if (bgr := cv2.imread(str(path))) is None:
                continue
            bgr = _resize_to_fit(bgr, _DETECTION_SIDE_PX)
            gray = _resize_to_fit(cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY), _SCENE_SIDE_PX)
            scale = max(gray.shape) / max(bgr.shape)
            has_animals = path.parent.name == "animals"
            rows = label_people_near_animals(bgr) if has_animals else label_faces(intel_model, bgr)
            rows[:, :3] *= scale
            np.savez(cache_path, encoded=encode_image(gray, 55), rows=rows, width=gray.shape[1])
        with np.load(cache_path) as cache_file:
            boxes += [(len(paths), *row, cache_file["width"]) for row in cache_file["rows"]]
            encoded_images.append(cache_file["encoded"])
        paths.append(path.relative_to(data_directory).as_posix())
    columns = np.transpose(boxes)
    save_images(
        work_directory / "scenes.npz",
        encoded_images,
        paths=np.array(paths),
        box_scene=columns[0].astype(int),
        box=columns[1:4].T.astype(np.float32),
        box_is_face=columns[4] > 0,
        box_scene_width=columns[5],
    )
    print(f"{len(paths)} scenes, {int(columns[4].sum())} faces, {len(boxes)} boxes")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
