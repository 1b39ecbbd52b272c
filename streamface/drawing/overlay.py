"""The standard overlay: landmarks, pose axes, names and the DL-IN inset."""

from itertools import pairwise

import numpy as np

from streamface.drawing.canvas import Bgr, Canvas, to_fixed_point
from streamface.drawing.labels import get_track_color, render_face_label, render_lighting_inset
from streamface.frame import Face, Frame
from streamface.imaging.image_buffer import ImageBuffer
from streamface.imaging.landmarks import NOSE_TIP
from streamface.pose.angles import Pose

OCCLUDED_COLOR: Bgr = (40, 130, 255)
# The head's right (in the image), up and forward axes: red, green and blue.
_AXIS_COLORS: list[Bgr] = [(80, 80, 255), (90, 225, 80), (255, 150, 50)]
_AXIS_LENGTHS = np.array([0.3, -0.3, -0.65])

_CONTOURS = [
    range(17), range(17, 22), range(22, 27), range(27, 31), range(31, 36),
    [*range(36, 42), 36], [*range(42, 48), 42], [*range(48, 60), 48], [*range(60, 68), 60],
]  # fmt: skip
_EDGES = np.array([edge for contour in _CONTOURS for edge in pairwise(contour)])
_CROSS_SEGMENTS = np.array([[[-1, -1], [1, 1]], [[-1, 1], [1, -1]]])
# On a smaller face, the landmark dots would overlap and obscure it.
_MIN_DOTTED_FACE_PX = 110

type Sprite = tuple[np.ndarray, ...]


class OverlayRenderer:
    """Draws the frames of one source. Sprites are cached only for the current frame's faces."""

    def __init__(self, axes: bool = True, inset: bool = True) -> None:
        self._shows_axes = axes
        self._shows_insets = inset
        self._label_sprites: dict[tuple, Sprite] = {}
        self._inset_sprites: dict[int | None, Sprite] = {}

    def render(self, frame: Frame) -> ImageBuffer:
        """Return a copy of `frame.image` with the overlay drawn on it."""
        assert frame.image is not None
        canvas = Canvas(frame.image)
        for face in frame.faces:
            self._draw_landmarks(canvas, face)
            if self._shows_axes and face.yaw is not None:
                _draw_axes(canvas, face)
        self.draw_labels(canvas, frame.faces)
        if self._shows_insets:
            self._draw_insets(canvas, frame.faces)
        return canvas.image

    def draw_labels(self, canvas: Canvas, faces: list[Face]) -> None:
        size_px = max(11, round(min(canvas.width, canvas.height) / 34))
        cached_sprites, self._label_sprites = self._label_sprites, {}
        for face in faces:
            key = (face.track, face.name, face.person, size_px)
            sprite = self._label_sprites[key] = cached_sprites.get(key) or canvas.create_sprite(
                render_face_label(face, size_px)
            )
            x, y, width, height = face.box
            label_height, label_width = sprite[0].shape
            y_above_face = y - 0.3 * height - label_height
            canvas.paste_sprite(
                sprite,
                x + (width - label_width) / 2,
                y_above_face if y_above_face > 0 else y + 1.1 * height,
            )

    @staticmethod
    def _draw_landmarks(canvas: Canvas, face: Face) -> None:
        x, y, width, height = face.box
        color, thickness = get_track_color(face.track), max(1, round(height / 260))
        if face.landmarks is None:
            corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]]) * (width, height) + (x, y)
            canvas.draw_lines([to_fixed_point(corners)], color, thickness + 1)
            return
        points = to_fixed_point(face.landmarks)
        visible = np.ones(len(points), bool) if face.visible is None else face.visible
        canvas.draw_lines(points[_EDGES[visible[_EDGES].all(axis=1)]], color, thickness)
        if height >= _MIN_DOTTED_FACE_PX:
            canvas.draw_lines(points[visible, None].repeat(2, axis=1), color, 2 * thickness + 1)
        if not visible.all():
            cross_offsets = to_fixed_point(_CROSS_SEGMENTS * max(1.0, height / 85))
            canvas.draw_lines(
                (points[~visible, None, None] + cross_offsets).reshape(-1, 2, 2),
                OCCLUDED_COLOR,
                thickness,
            )

    def _draw_insets(self, canvas: Canvas, faces: list[Face]) -> None:
        side_px = max(32, min(canvas.width, canvas.height) // 14 * 2)
        x = margin = side_px // 8
        cached_sprites, self._inset_sprites = self._inset_sprites, {}
        for face in sorted(faces, key=lambda face: face.track or 0):
            sprite = cached_sprites.get(face.track)
            if face.crop is not None and face.normalized is not None:
                inset_image = render_lighting_inset(
                    face.crop, face.normalized, side_px, get_track_color(face.track)
                )
                sprite = canvas.create_sprite(inset_image)
            if sprite:
                self._inset_sprites[face.track] = sprite
                height, width = sprite[0].shape
                if x + width <= canvas.width:
                    canvas.paste_sprite(sprite, x, canvas.height - height - margin)
                x += width + margin


def _draw_axes(canvas: Canvas, face: Face) -> None:
    x, y, width, height = face.box
    origin = (x + width / 2, y + height / 2) if face.landmarks is None else face.landmarks[NOSE_TIP]
    rotation = Pose(face.yaw or 0, face.pitch or 0, face.roll or 0).matrix()
    lines = np.empty((3, 2, 2))
    lines[:, 0] = origin
    lines[:, 1] = (rotation[:2] * (_AXIS_LENGTHS * height)).T + origin
    for line, color in zip(to_fixed_point(lines), _AXIS_COLORS, strict=True):
        canvas.draw_lines([line], color, max(1, round(height / 90)))
