"""Render docs/images/angle-signs.jpg: python -m tools.render.angle_signs."""

from pathlib import Path

import cv2
import numpy as np

from streamface.pose.angles import Pose
from tools.render.heads import SyntheticHead
from tools.render.scene import Light, render_head
from tools.render.video import articulate_neck

OUTPUT_PATH = Path(__file__).parents[2] / "docs/images/angle-signs.jpg"
_CASES = [
    [("yaw", 35, "nose to image left"), ("pitch", 25, "nose up"), ("roll", 25, "clockwise")],
    [
        ("yaw", -35, "nose to image right"),
        ("pitch", -25, "nose down"),
        ("roll", -25, "anticlockwise"),
    ],
]


def main() -> None:
    head, background = SyntheticHead(2).build_mesh(), np.full((300, 300, 3), 255, np.uint8)

    def render_tile(axis: str, degrees: int, caption: str) -> np.ndarray:
        pose = Pose(**{axis: degrees})
        mesh, position = articulate_neck(head, pose, (0, 75, 1500))
        image = render_head(mesh, pose, position, background, 15, Light(shadows=True)).image
        text = f"{axis} {degrees:+}: {caption}"
        width = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, 0.6, 1)[0][0]
        cv2.putText(image, text, (150 - width // 2, 24), 0, 0.6, (0, 0, 0), 1, cv2.LINE_AA)
        return image

    rows = [np.hstack([render_tile(*case) for case in row]) for row in _CASES]
    cv2.imwrite(str(OUTPUT_PATH), np.vstack(rows), [cv2.IMWRITE_JPEG_QUALITY, 88])


if __name__ == "__main__":
    main()
