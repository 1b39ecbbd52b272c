"""`streamface normalize`."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

import click

from streamface.cli.output_options import overwrite_option
from streamface.errors import StreamfaceError, UsageError
from streamface.exporters.files import write_result
from streamface.exporters.path_checks import check_output_paths
from streamface.graph.planning.paths import expand_template
from streamface.system.threads import map_in_threads

if TYPE_CHECKING:
    import numpy as np

    from streamface.illumination.model import Dictionaries

log = logging.getLogger(__name__)


@click.command("normalize")
@click.argument("input_path", metavar="IN", type=click.Path(exists=True, path_type=Path))
@click.argument("output_path", metavar="OUT", type=click.Path(path_type=Path))
@click.option(
    "--aligned",
    "is_aligned",
    is_flag=True,
    help="Inputs are tight face crops; preserve their size.",
)
@click.option(
    "--dictionaries",
    "dictionaries_path",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A model from `streamface train illumination`. Default: the bundled one.",
)
@overwrite_option
def command(
    input_path: Path,
    output_path: Path,
    is_aligned: bool,
    dictionaries_path: Path | None,
    overwrite: bool,
) -> None:
    """Normalise the illumination of faces with DL-IN.

    IN is an image or a directory. For each image, the largest face is aligned and written to the
    directory OUT as a 112x112 grey PNG with the same stem. For one image, OUT may be a .png file.
    """
    import cv2
    from tqdm import tqdm

    from streamface.illumination.model import load_dictionaries

    output_path = expand_template(output_path)
    output_paths = _map_output_paths(input_path, output_path)
    inputs = [*output_paths, *filter(None, [dictionaries_path])]
    check_output_paths(output_paths.values(), inputs, overwrite=overwrite)
    model = load_dictionaries(dictionaries_path)
    written_count = 0
    futures = map_in_threads(lambda path: _normalize_image(path, is_aligned, model), output_paths)
    for path, future in tqdm(
        futures, total=len(output_paths), unit="image", leave=False, disable=None
    ):
        try:
            face, target_path = future.result(), output_paths[path]
        except StreamfaceError as error:
            if not input_path.is_dir():
                raise
            log.warning("Skipped: %s", error)
            continue
        write_result(target_path, cv2.imencode(".png", face)[1].tobytes(), private=True)
        written_count += 1
    if not written_count:
        raise StreamfaceError(f"no image in {input_path} could be normalised")
    log.info("Normalised %d of %d, into %s.", written_count, len(output_paths), output_path)


def _map_output_paths(input_path: Path, output_path: Path) -> dict[Path, Path]:
    """Map each input image to its output path. Raise if two paths conflict."""
    from streamface.media.sources import IMAGE_SUFFIXES, list_media

    paths = list_media(input_path, IMAGE_SUFFIXES) if input_path.is_dir() else [input_path]
    if not paths:
        raise StreamfaceError(
            f"{input_path} contains no images: IN must be an image or an image directory"
        )
    if (
        not input_path.is_dir()
        and output_path.suffix.lower() == ".png"
        and not output_path.is_dir()
    ):
        output_paths = {input_path: output_path}
    elif output_path.is_file() or (
        output_path.suffix.lower() in IMAGE_SUFFIXES and not output_path.is_dir()
    ):
        raise UsageError(f"OUT {output_path} must be a directory or, for one image, a .png file")
    else:
        output_paths = {path: output_path / f"{path.stem}.png" for path in paths}
    inputs_by_output_name: dict[str, Path] = {}
    for path, target_path in output_paths.items():
        if target_path.exists() and target_path.samefile(path):
            raise UsageError(f"{path} would be overwritten by its result: choose another OUT")
        if (
            other_path := inputs_by_output_name.setdefault(target_path.name.casefold(), path)
        ) != path:
            raise UsageError(f"{other_path} and {path} would both become {target_path}: rename one")
    return output_paths


def _normalize_image(path: Path, is_aligned: bool, model: Dictionaries) -> np.ndarray:
    from streamface.illumination.normalizer import normalize_aligned_crop, normalize_tight_crop
    from streamface.media.photos import read_photo

    image = read_photo(path)
    if is_aligned:
        return normalize_tight_crop(image.gray, model)

    from streamface.enrolment.view_extraction import analyze_photo
    from streamface.recognition.quality import get_off_axis_angle_deg
    from streamface.recognition.view import extract_view

    if not (faces := analyze_photo(image)):
        raise StreamfaceError(f"no face was found in {path}: if it is a tight crop, add --aligned")
    face = max(faces, key=lambda face: max(face.box[2:]))
    return normalize_aligned_crop(
        extract_view(face, image).crop, get_off_axis_angle_deg(face), model
    )
