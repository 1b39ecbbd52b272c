"""The proposal network: a fast, high-recall detector of face candidates."""

import math
from functools import cache

import cv2
import numpy as np

from streamface.detection.geometry import STRIDE_PX, TYPICAL_SIDE_PX
from streamface.jit.decorators import jit_compile
from streamface.models.files import WEIGHTS_DIRECTORY
from streamface.models.inference import Session, open_session

MODEL_PATH = WEIGHTS_DIRECTORY / "proposals.onnx"
_CONTRAST_KERNEL_SIZE = (15, 15)
_MAX_CELLS = 20_000


def normalize_contrast(gray: np.ndarray) -> np.ndarray:
    """Subtract the local mean and divide by the local deviation, for invariance to exposure."""
    mean = cv2.boxFilter(gray, cv2.CV_32F, _CONTRAST_KERNEL_SIZE)
    high_pass = cv2.subtract(gray, mean, mean, dtype=cv2.CV_32F)
    # Filtering uint8 is faster than float32; alpha=2 keeps a resolution of half a grey level.
    magnitude = cv2.convertScaleAbs(high_pass, alpha=2)
    deviation = cv2.boxFilter(magnitude, cv2.CV_32F, _CONTRAST_KERNEL_SIZE)
    deviation += 4
    return cv2.divide(high_pass, deviation, high_pass, scale=2)


@cache
def _load_session() -> Session:
    return open_session(MODEL_PATH.read_bytes())


def detect_in_level(
    region: np.ndarray, min_score: float, origin: tuple[int, int], scale: tuple[float, float]
) -> np.ndarray:
    """Return rows of x, y, side, angle and score, in image pixels, for a pyramid level's `region`.

    `origin` is the region's position in the level. `scale` is image pixels per level pixel.
    """
    # The network's first layer reads 4x4 blocks.
    region = region[: region.shape[0] // 4 * 4, : region.shape[1] // 4 * 4]
    (output,) = _load_session().run(None, {"pixels": normalize_contrast(region)[None, None]})
    return _decode_cells(output, math.log(min_score / (1 - min_score)), origin, scale)


@jit_compile
def _decode_cells(
    output: np.ndarray, min_logit: float, origin: tuple[int, int], scale: tuple[float, float]
) -> np.ndarray:
    cells, cell_count = np.empty((output[0, 0].size, 5)), 0
    for row in range(output.shape[2]):
        for column in range(output.shape[3]):
            if output[0, 0, row, column] > min_logit:
                # A cell's centre is 2 px from the corner of its first pixel.
                x = origin[0] + (column + output[0, 1, row, column]) * STRIDE_PX + 2
                y = origin[1] + (row + output[0, 2, row, column]) * STRIDE_PX + 2
                side = TYPICAL_SIDE_PX * math.exp(output[0, 3, row, column])
                cells[cell_count, 0], cells[cell_count, 1] = x * scale[0] - 0.5, y * scale[1] - 0.5
                cells[cell_count, 2] = side * scale[1]
                cells[cell_count, 3] = output[0, 4, row, column]
                cells[cell_count, 4] = 1 / (1 + math.exp(-output[0, 0, row, column]))
                cell_count += 1
    return cells[:cell_count]


def merge_proposals(cells: np.ndarray) -> np.ndarray:
    """Apply weighted non-maximum suppression to `cells`. The result is in descending score."""
    return _merge_sorted_cells(cells[np.argsort(-cells[:, 4], kind="stable")[:_MAX_CELLS]])


@jit_compile
def _merge_sorted_cells(cells: np.ndarray) -> np.ndarray:
    """Modifies `cells`: a merged cell is marked with a score of 0."""
    merged_proposals, merged_count = np.zeros((len(cells), 5)), 0
    for peak_index in range(len(cells)):
        x, y, side, score = (
            cells[peak_index, 0],
            cells[peak_index, 1],
            cells[peak_index, 2],
            cells[peak_index, 4],
        )
        if score == 0:
            continue
        total_weight = 0.0
        for other_index in range(peak_index, len(cells)):
            is_near = (cells[other_index, 0] - x) ** 2 + (cells[other_index, 1] - y) ** 2 < (
                0.3 * side
            ) ** 2
            if is_near and abs(math.log(cells[other_index, 2] / side)) < 0.6:
                weight, cells[other_index, 4] = cells[other_index, 4] ** 2, 0
                total_weight += weight
                for column in range(4):
                    merged_proposals[merged_count, column] += weight * cells[other_index, column]
        for column in range(4):
            merged_proposals[merged_count, column] /= total_weight
        merged_proposals[merged_count, 4] = score
        merged_count += 1
    return merged_proposals[:merged_count]
