"""`streamface train`."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from streamface.cli.output_options import overwrite_option
from streamface.errors import StreamfaceError
from streamface.exporters.provenance import register_result

if TYPE_CHECKING:
    from streamface.appearance.embeddings import EmbeddingName

log = logging.getLogger(__name__)

_DIRECTORY_TYPE = click.Path(exists=True, file_okay=False, path_type=Path)
_output_option = click.option(
    "--out",
    "-o",
    "output_path",
    type=click.Path(path_type=Path),
    required=True,
    help="The model file to write.",
)
_aligned_option = click.option(
    "--aligned",
    "is_aligned",
    is_flag=True,
    help="The images are tight face crops; skip face detection.",
)
_seed_option = click.option("--seed", type=click.IntRange(0), default=0, help="The random seed.")


@click.group("train")
def command() -> None:
    """Train a model on your own images."""


@command.command("illumination")
@click.argument("badly_lit", type=_DIRECTORY_TYPE)
@click.argument("well_lit", type=_DIRECTORY_TYPE)
@_output_option
@overwrite_option
@_aligned_option
@click.option(
    "--faces",
    "face_count",
    type=click.IntRange(100, 10_000),
    default=3000,
    show_default=True,
    help="Number of augmented training faces to generate from the pairs.",
)
@_seed_option
def train_illumination(
    badly_lit: Path,
    well_lit: Path,
    output_path: Path,
    is_aligned: bool,
    face_count: int,
    seed: int,
    overwrite: bool,
) -> None:
    """Train DL-IN dictionaries for your own lighting.

    Each image in BADLY_LIT is paired with the one in WELL_LIT whose stem equals its stem, or is a
    prefix of it: ann_left.jpg pairs with ann.jpg. The head must not move between the two.
    """
    from streamface.cli.training_data import read_lighting_pairs
    from streamface.illumination.training import train_dictionaries
    from streamface.media.sources import IMAGE_SUFFIXES, list_media

    badly_lit_paths, well_lit_paths = (
        list_media(badly_lit, IMAGE_SUFFIXES),
        list_media(well_lit, IMAGE_SUFFIXES),
    )
    output_path = _prepare_output(output_path, badly_lit_paths + well_lit_paths, overwrite)
    if not (pairs := read_lighting_pairs(badly_lit_paths, well_lit_paths, is_aligned)):
        raise StreamfaceError(
            f"no image in {badly_lit} has a usable reference image in {well_lit}: "
            "the two images of a pair need the same stem"
        )
    train_dictionaries(pairs, face_count, seed).save(output_path)
    register_result(output_path)
    log.info(
        "Wrote %s from %d pairs. Use it with `normalize --dictionaries`.", output_path, len(pairs)
    )


@command.command("aam")
@click.argument("directory", type=_DIRECTORY_TYPE)
@_output_option
@overwrite_option
@click.option(
    "--embedding", type=click.Choice(["pca", "ppca", "kspca"]), default="kspca", show_default=True
)
@click.option(
    "--pts-origin",
    type=click.IntRange(0, 1),
    default=1,
    show_default=True,
    help="The coordinate of the first pixel in .pts files. iBUG's is 1.",
)
@_seed_option
def train_appearance_model(
    directory: Path,
    output_path: Path,
    embedding: EmbeddingName,
    pts_origin: int,
    seed: int,
    overwrite: bool,
) -> None:
    """Train an active appearance model on your own landmarks.

    DIRECTORY contains images, each with a .pts or .asf file of the same name. Use the model with
    `streamface run SOURCE --set aam.model=FILE`.
    """
    import numpy as np

    from streamface.appearance.combined import Settings
    from streamface.appearance.training import train_aam
    from streamface.cli.training_data import list_annotated_images, read_examples

    pairs = list_annotated_images(directory)
    output_path = _prepare_output(output_path, [path for pair in pairs for path in pair], overwrite)
    examples = read_examples(pairs, pts_origin)
    train_aam(examples, Settings(embedding), np.random.default_rng(seed)).save(output_path)
    register_result(output_path)
    log.info(
        "Wrote %s: %d points, from %d faces.", output_path, len(examples[0].shape), len(examples)
    )
    log.info("Use it with --set aam.model=%s", output_path)


@command.command("coarse-pose")
@click.argument("directory", type=_DIRECTORY_TYPE)
@_output_option
@overwrite_option
@_aligned_option
@_seed_option
def train_coarse_pose(
    directory: Path, output_path: Path, is_aligned: bool, seed: int, overwrite: bool
) -> None:
    """Train the ASRC and DLSR view classifiers on your own views.

    DIRECTORY contains one subdirectory of images per view; its name is the `extra.view` value. Use
    the model with `streamface run SOURCE --pipeline coarse-pose --set coarse_pose.model=FILE`.
    """
    import numpy as np

    from streamface.cli.training_data import list_view_images, read_view_crops
    from streamface.sparse.views import ViewModel

    images = list_view_images(directory)
    output_path = _prepare_output(
        output_path, [path for paths in images.values() for path in paths], overwrite
    )
    rng = np.random.default_rng(seed)
    model = ViewModel.train(*read_view_crops(images, is_aligned, rng), rng)
    model.save(output_path)
    register_result(output_path)
    log.info("Wrote %s, with the views %s.", output_path, ", ".join(map(str, model.views)))
    log.info("Use it with --pipeline coarse-pose --set coarse_pose.model=%s", output_path)


def _prepare_output(output_path: Path, inputs: Iterable[Path], overwrite: bool) -> Path:
    """Validate and return the model's path, so that an invalid one fails before training."""
    from streamface.exporters.files import translate_write_errors
    from streamface.exporters.path_checks import resolve_output_argument

    output_path = resolve_output_argument(output_path, inputs, overwrite=overwrite)
    with translate_write_errors(output_path):
        output_path.parent.mkdir(parents=True, exist_ok=True)
    return output_path
