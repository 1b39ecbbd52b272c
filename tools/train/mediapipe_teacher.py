"""Label images with MediaPipe's Face Landmarker, in an environment with mediapipe==0.10.21.

    mediapipe_teacher.py MODEL.task IMAGE_LIST.txt OUTPUT.npy

The output is (images, 478, 3): x, y and depth in pixels, or NaN where no face is detected.
"""

import sys
from pathlib import Path

import cv2
import mediapipe
import numpy as np

# The face detector misses faces that fill the image.
_PADDING_PX = 32


def main(model_path: str, image_list: Path, output_path: Path) -> None:
    image_paths = image_list.read_text().splitlines()
    meshes = np.lib.format.open_memmap(output_path, "w+", np.float32, (len(image_paths), 478, 3))
    meshes[:] = np.nan
    landmarker = mediapipe.tasks.vision.FaceLandmarker.create_from_model_path(model_path)
    for mesh, path in zip(meshes, image_paths, strict=True):
        rgb = cv2.imread(path, cv2.IMREAD_COLOR_RGB)
        rgb = cv2.copyMakeBorder(rgb, *[_PADDING_PX] * 4, cv2.BORDER_REPLICATE)
        result = landmarker.detect(mediapipe.Image(mediapipe.ImageFormat.SRGB, rgb))
        if result.face_landmarks:
            height, width = rgb.shape[:2]
            mesh[:] = [(p.x * width, p.y * height, p.z * width) for p in result.face_landmarks[0]]
            mesh[:, :2] -= _PADDING_PX + 0.5


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
