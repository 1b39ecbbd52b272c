"""Neck articulation, backgrounds, occluders and encoding for rendered videos."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import av
import cv2
import numpy as np

from streamface.pose.angles import Pose, ray_rotation
from tools.render.scene import NECK_MM, Mesh, compute_body_weights

FPS = 25


def articulate_neck(mesh: Mesh, pose: Pose, neck_mm: Sequence[float]) -> tuple[Mesh, np.ndarray]:
    """Return `mesh` with its shoulders counter-rotated by `pose`, and the face's position in mm."""
    rotation = pose.matrix()
    body_weights = compute_body_weights(mesh.vertices)
    from_neck = mesh.vertices - NECK_MM
    posed_mesh = replace(
        mesh,
        vertices=mesh.vertices + body_weights * (from_neck @ rotation - from_neck),
        normals=mesh.normals + body_weights * (mesh.normals @ rotation - mesh.normals),
    )
    return posed_mesh, neck_mm - ray_rotation(neck_mm) @ rotation @ NECK_MM


def generate_room_background(width: int, height: int, seed: int = 0) -> np.ndarray:
    """Return a blurred BGR image of a wall with bookshelves."""
    rng = np.random.default_rng(seed)
    wall = np.linspace([176, 172, 160], [120, 118, 112], height)[:, None].repeat(width, axis=1)
    for shelf_y in (height * 3 // 10, height * 7 // 10):
        wall[shelf_y : shelf_y + height // 45] = (70, 90, 115)
        for left in range(0, width, 12):
            if np.sin(left / 45 + shelf_y) > 0.2:
                top = shelf_y - int(height * rng.uniform(0.1, 0.17))
                wall[top:shelf_y, left : left + 11] = rng.uniform(70, 150) + rng.uniform(-30, 30, 3)
    return cv2.GaussianBlur(wall, (0, 0), 2.5).astype(np.uint8)


def composite_sprite(image: np.ndarray, sprite: np.ndarray, left: float, top: float) -> np.ndarray:
    """Alpha-blend the BGRA `sprite` onto `image` in place. Return its alpha at the image's size."""
    translation = np.array([[1, 0, left], [0, 1, top]], float)
    opacity = sprite[..., 3:] / 255
    premultiplied_sprite = np.dstack([sprite[..., :3] * opacity, opacity]).astype(np.float32)
    warped_sprite = cv2.warpAffine(premultiplied_sprite, translation, image.shape[1::-1])
    alpha = warped_sprite[..., 3:]
    image[:] = np.clip(image * (1 - alpha) + warped_sprite[..., :3], 0, 255)
    return alpha[..., 0]


def find_unoccluded_points(alpha: np.ndarray, points: np.ndarray) -> np.ndarray:
    x, y = np.clip(np.rint(points), 0, np.array(alpha.shape[::-1]) - 1).astype(int).T
    return alpha[y, x] < 0.5


def write_video(path: Path, images: Iterable[np.ndarray], crf: int = 20) -> None:
    images = iter(images)
    first_image = next(images)
    with av.open(str(path), "w", options={"movflags": "faststart"}) as container:
        options = {"crf": str(crf), "g": str(2 * FPS), "preset": "fast", "threads": "1"}
        stream = container.add_stream("libx264", FPS, options)
        stream.codec_context.height, stream.codec_context.width = first_image.shape[:2]
        for image in chain([first_image], images):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "bgr24")))
        container.mux(stream.encode())
