"""Faces labelled by view: renders that substitute for CMU PIE, and the Pointing'04 photos."""

import csv
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from streamface.imaging.box_crop import Box
from streamface.pose.angles import Pose
from tools.render.heads import SyntheticHead
from tools.render.scene import Light, render_head
from tools.shared import DATA

NINE_YAWS_DEG = np.linspace(-90, 90, 9)
# Azimuth and elevation relative to the face, as PIE's flashes are fixed while the camera varies.
LIGHTS_DEG = [(a, e) for a in (-70, -45, -20, 20, 45, 70) for e in (-5, 15, 40)] + [(0, 0), (0, 30)]
_RENDER_PX, _FOV_DEG = 72, 13.0
_BOX_NOISE = 0.03
FIVE_PANS_DEG = [-90, -45, 0, 45, 90]


class LabelledImage(NamedTuple):
    gray: np.ndarray
    box: Box
    label: int
    person: int

    def downscale(self, face_px: float) -> LabelledImage:
        """Return this image resized so that the box's longer side is `face_px`."""
        scale = face_px / max(self.box[2:])
        gray = cv2.resize(self.gray, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        x, y, width, height = self.box
        box = ((x + 0.5) * scale - 0.5, (y + 0.5) * scale - 0.5, width * scale, height * scale)
        return self._replace(gray=gray, box=box)

    def with_noise(
        self, sigma: float, rng: np.random.Generator, gain: float = 1.0
    ) -> LabelledImage:
        gray = gain * self.gray + rng.normal(0, sigma, self.gray.shape)
        return self._replace(gray=np.rint(gray.clip(0, 255)).astype(np.uint8))


def render_labelled_images(
    people: Sequence[int], images_per_person: int = 180, pose_offset_deg: float = 0
) -> list[LabelledImage]:
    """Render 9 poses under 20 lights, or a random `images_per_person` of those 180.

    Each person has a constant pose offset, with a standard deviation of `pose_offset_deg` per axis.
    """
    background = np.full((_RENDER_PX, _RENDER_PX, 3), 20, np.uint8)
    images = []
    for person in people:
        rng, mesh = np.random.default_rng([person, 4]), SyntheticHead(person).build_mesh()
        pose_offset = rng.normal(0, pose_offset_deg, 3)
        for case_index in rng.permutation(len(NINE_YAWS_DEG) * len(LIGHTS_DEG))[
            :images_per_person
        ].tolist():
            label, light_index = divmod(case_index, len(LIGHTS_DEG))
            yaw, (azimuth, elevation) = NINE_YAWS_DEG[label], LIGHTS_DEG[light_index]
            light = Light(azimuth + yaw, elevation, strength=1.0, ambient=0.02, shadows=True)
            pose = Pose(yaw + pose_offset[0], *pose_offset[1:])
            head_render = render_head(mesh, pose, (0, 0, 1000), background, _FOV_DEG, light)
            size = np.ptp(head_render.landmarks, axis=0) * np.exp(rng.normal(0, _BOX_NOISE))
            centre = (head_render.landmarks.min(axis=0) + head_render.landmarks.max(axis=0)) / 2
            corner = centre - size / 2 + rng.normal(0, _BOX_NOISE * size[1], 2)
            gray = cv2.cvtColor(head_render.image, cv2.COLOR_BGR2GRAY)
            images.append(LabelledImage(gray, (*corner, *size), label, person))
    return images


def load_pointing_images() -> list[LabelledImage]:
    """Load the images at `FIVE_PANS_DEG` with tilt within 15°, with the data set's own boxes."""
    directory = DATA / "pointing04"
    images = []
    for row in csv.DictReader((directory / "labels.csv").read_text().splitlines()):
        if int(row["pan_deg"]) in FIVE_PANS_DEG and abs(int(row["tilt_deg"])) <= 15:
            x, y, width, height = (float(row[f"face_{key}"]) for key in ("cx", "cy", "w", "h"))
            gray = cv2.imread(str(directory / row["file"]), cv2.IMREAD_GRAYSCALE)
            box = (x - width / 2, y - height / 2, width, height)
            label = FIVE_PANS_DEG.index(int(row["pan_deg"]))
            images.append(LabelledImage(gray, box, label, int(row["person"])))
    return images
