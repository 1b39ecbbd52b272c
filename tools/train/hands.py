"""Segment the photos of hands: python -m tools.train.hands DATA WORK. Writes WORK/hands.npz."""

import sys
from pathlib import Path

import cv2
import numpy as np

from tools.train.image_archive import encode_image, save_images

HAND_PX = 100


def main(data_directory: Path, work_directory: Path) -> None:
    """Each image is a grey hand above its mask, which is chroma-keyed from the background."""
    encoded_images = []
    for path in sorted(data_directory.glob("hands/Dataset/*/*.JPG"))[::2]:
        photo = cv2.resize(cv2.imread(str(path)), (HAND_PX, HAND_PX))
        gray, red_chroma, _ = cv2.split(cv2.cvtColor(photo, cv2.COLOR_BGR2YCrCb))
        mask = cv2.threshold(cv2.blur(red_chroma, (3, 3)), 0, 255, cv2.THRESH_OTSU)[1]
        if 0.12 < mask.mean() / 255 < 0.45:
            mask = cv2.erode(mask, np.ones((2, 2), np.uint8))
            encoded_images.append(encode_image(np.vstack([gray, mask]), 85))
    save_images(work_directory / "hands.npz", encoded_images)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
