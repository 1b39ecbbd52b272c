"""`streamface render-person`."""

import logging
import math
from pathlib import Path

import click

from streamface.cli.output_options import overwrite_option
from streamface.errors import UsageError
from streamface.exporters.files import write_result
from streamface.exporters.path_checks import resolve_output_argument

log = logging.getLogger(__name__)

MAX_POSE_COUNT = 100
_MAX_COLUMN_COUNT = 5
_OUTPUT_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")
_DEFAULT_POSES = [f"{yaw},{pitch}" for pitch in (15, 0, -15) for yaw in (40, 20, 0, -20, -40)]


@click.command("render-person")
@click.argument("name")
@click.argument("output_path", metavar="OUT", type=click.Path(path_type=Path))
@click.option("--gallery", metavar="FILE", required=True, help="The gallery that contains NAME.")
@click.option(
    "--pose",
    "poses",
    metavar="YAW[,PITCH[,ROLL]]",
    multiple=True,
    help="Angles in degrees. Repeatable. Default: 15 poses within 40 degrees.",
)
@overwrite_option
def command(
    name: str, output_path: Path, gallery: str, poses: tuple[str, ...], overwrite: bool
) -> None:
    """Render the model of the enrolled person NAME at the given poses, into the image OUT.

    The faces are reconstructed from Gabor jets, so they show features but no colour or shading.
    """
    if output_path.suffix.lower() not in _OUTPUT_SUFFIXES:
        raise UsageError(f"OUT {output_path} must end in one of {', '.join(_OUTPUT_SUFFIXES)}.")
    if len(poses) > MAX_POSE_COUNT:
        raise UsageError(f"--pose is given {len(poses)} times. The maximum is {MAX_POSE_COUNT}.")
    pose_angles = [_parse_pose(text) for text in poses or _DEFAULT_POSES]
    output_path = resolve_output_argument(output_path, [gallery], overwrite=overwrite)

    import cv2
    import numpy as np

    from streamface.imaging.image_buffer import ImageBuffer
    from streamface.pose.angles import Pose
    from streamface.pose.person_renderer import PersonRenderer
    from streamface.recognition.gallery import GalleryStore

    with GalleryStore(gallery) as gallery_store:
        views = gallery_store.read_views(name)
    renderer = PersonRenderer(
        (ImageBuffer.from_array(view.crop).gray, view.shape, view.visible) for view in views
    )
    tiles = []
    for pose in (Pose(*angles_deg) for angles_deg in pose_angles):
        tiles.append(cv2.resize(renderer.render(pose), None, None, 2, 2, cv2.INTER_CUBIC))
        label = f"yaw {pose.yaw:g}  pitch {pose.pitch:g}  roll {pose.roll:g}"
        cv2.putText(tiles[-1], label, (8, 18), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (0,), 1, cv2.LINE_AA)
    column_count = min(len(tiles), _MAX_COLUMN_COUNT)
    tiles += [np.full_like(tiles[0], 255)] * (-len(tiles) % column_count)
    grid_image = np.block(
        [tiles[start : start + column_count] for start in range(0, len(tiles), column_count)]
    )

    write_result(
        output_path, cv2.imencode(output_path.suffix, grid_image)[1].tobytes(), private=True
    )
    log.info("Wrote %s. Enrolled views used: %d.", output_path, len(views))


def _parse_pose(text: str) -> list[float]:
    try:
        angles_deg = [float(part) for part in text.split(",")]
    except ValueError:
        angles_deg = []
    if not 1 <= len(angles_deg) <= 3 or not all(map(math.isfinite, angles_deg)):
        raise UsageError(
            f"--pose {text} is not YAW, YAW,PITCH or YAW,PITCH,ROLL. Example: --pose 30,-10."
        )
    if any(abs(value) > limit for value, limit in zip(angles_deg, (90, 60), strict=False)):
        raise UsageError(
            f"--pose {text} is out of range: yaw must be within ±90, pitch within ±60."
        )
    return angles_deg
