"""Many small grey images in one compact NumPy archive, beside their labels."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np


def encode_image(gray: np.ndarray, quality: int) -> np.ndarray:
    return cv2.imencode(".webp", gray, [cv2.IMWRITE_WEBP_QUALITY, quality])[1]


def save_images(path: Path, encoded_images: Sequence[np.ndarray], **labels: np.ndarray) -> None:
    end_offsets = np.cumsum([len(encoded_image) for encoded_image in encoded_images])
    np.savez_compressed(
        path, data=np.concatenate(encoded_images), end_offsets=end_offsets, **labels
    )


def load_labels(path: Path) -> dict[str, np.ndarray]:
    with np.load(path) as archive:
        return {name: archive[name] for name in archive if name not in ("data", "end_offsets")}


def load_images(path: Path) -> list[np.ndarray]:
    with np.load(path) as archive, ThreadPoolExecutor() as executor:
        encoded_images = np.split(archive["data"], archive["end_offsets"][:-1])
        return list(executor.map(lambda e: cv2.imdecode(e, cv2.IMREAD_GRAYSCALE), encoded_images))
