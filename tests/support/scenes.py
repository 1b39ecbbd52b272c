"""Synthetic grey scenes, composited from the demo clip's two heads."""

from functools import cache
from typing import NamedTuple

import av
import cv2
import numpy as np

from streamface import demo


class HeadPlacement(NamedTuple):
    head_index: int = 0
    x: float = 320
    y: float = 180
    roll_deg: float = 0
    scale: float = 1


@cache
def load_head_patch(head_index):
    """Return a 160 px patch of the head's most frontal view, from before it is occluded."""
    ground_truth = np.load(demo.GROUND_TRUTH_PATH)
    frame_index = np.abs(ground_truth["angles"][:120, head_index]).max(1).argmin()
    with av.open(str(demo.CLIP_PATH)) as container:
        frames = enumerate(container.decode(video=0))
        frame = next(frame for index, frame in frames if index == frame_index)
    points = ground_truth["landmarks"][frame_index, head_index, :, :2].astype(float)
    side = int(1.7 * np.ptp(points, axis=0).max())
    patch = cv2.getRectSubPix(frame.to_ndarray(format="gray"), (side, side), points.mean(0))
    return cv2.resize(patch, (160, 160), interpolation=cv2.INTER_AREA)


def render_scene(*placements, background_level=120, size=(640, 360)):
    """Composite the heads in order, so that later `placements` occlude earlier ones."""
    image = np.full(size[::-1], background_level, np.uint8)
    mask = cv2.ellipse(np.zeros((160, 160), np.float32), ((80, 76), (124, 150), 0), 1, -1)
    for head_index, x, y, roll_deg, scale in placements:
        transform = cv2.getRotationMatrix2D((80, 80), -roll_deg, scale)
        transform[:, 2] += x - 80, y - 80
        alpha = cv2.warpAffine(cv2.blur(mask, (7, 7)), transform, size)
        head = cv2.warpAffine(load_head_patch(head_index), transform, size)
        image = cv2.blendLinear(head, image, alpha, 1 - alpha)
    return image


def render_head(head_index=0, **placement):
    """Render one head, by default upright in the centre."""
    return render_scene(HeadPlacement(head_index, **placement))
