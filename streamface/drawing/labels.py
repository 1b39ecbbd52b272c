"""Name labels, and the insets that show a face before and after DL-IN."""

from functools import lru_cache

import cv2
import numpy as np

from streamface.drawing.canvas import Bgr
from streamface.drawing.text import render_text_mask
from streamface.frame import Face

DARK_COLOR: Bgr = (32, 26, 22)
LIGHT_COLOR: Bgr = (245, 245, 245)
_TRACK_COLORS: list[Bgr] = [
    (190, 235, 70),
    (250, 200, 110),
    (215, 150, 255),
    (110, 235, 190),
    (255, 165, 185),
    (130, 225, 250),
]


def get_track_color(track_id: int | None) -> Bgr:
    return _TRACK_COLORS[(track_id or 0) % len(_TRACK_COLORS)]


def render_face_label(face: Face, size_px: int) -> np.ndarray:
    """Render the name on the track's colour, or else the person id or track id in that colour."""
    color = get_track_color(face.track)
    if face.name is not None:
        return render_label(face.name, size_px, DARK_COLOR, color)
    if face.person is not None:
        return render_label(f"person {face.person}", size_px, color, DARK_COLOR)
    return render_label(
        "face" if face.track is None else f"#{face.track}", size_px, color, DARK_COLOR
    )


@lru_cache(maxsize=256)
def render_label(text: str, size_px: int, text_color: Bgr, background_color: Bgr) -> np.ndarray:
    """Render `text` as a BGR image with an even width and height."""
    mask, margin = render_text_mask(text, size_px), size_px // 2
    height, width = mask.shape
    padded_mask = np.pad(mask, ((0, height % 2), (margin, margin + width % 2)))
    alpha = padded_mask[..., None] / 255
    return (alpha * text_color + (1 - alpha) * background_color).astype(np.uint8)


def render_lighting_inset(
    crop: np.ndarray, normalized_crop: np.ndarray, side_px: int, color: Bgr
) -> np.ndarray:
    """Render `crop` beside `normalized_crop`, with captions and a border of `color`."""
    panels = []
    images = (crop, cv2.cvtColor(normalized_crop, cv2.COLOR_GRAY2BGR))
    for image, text in zip(images, ("before", "DL-IN"), strict=True):
        caption = render_label(text, max(8, side_px // 8), LIGHT_COLOR, DARK_COLOR)[:, :side_px]
        panel = np.full((side_px + len(caption), side_px, 3), DARK_COLOR, np.uint8)
        panel[:side_px] = cv2.resize(image, (side_px, side_px), interpolation=cv2.INTER_AREA)
        left = (side_px - caption.shape[1]) // 2
        panel[side_px:, left : left + caption.shape[1]] = caption
        panels.append(panel)
    return cv2.copyMakeBorder(np.hstack(panels), 2, 2, 2, 2, cv2.BORDER_CONSTANT, value=color)
