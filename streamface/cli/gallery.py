"""`streamface gallery`."""

import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from streamface.cli.output_options import overwrite_option
from streamface.errors import UsageError
from streamface.system.terminal import escape_control_characters

if TYPE_CHECKING:
    import numpy as np

    from streamface.recognition.view import FaceView

log = logging.getLogger(__name__)

GALLERY_OPTION = click.option(
    "--gallery",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The gallery file.",
)
MATCHER_CHOICE = click.Choice(["sface", "jets"])


@click.group("gallery")
def command() -> None:
    """List, edit or rebuild the people of a gallery."""


@command.command("list")
@GALLERY_OPTION
def list_people(gallery: Path) -> None:
    """Print each name, a tab, and that person's number of views."""
    from streamface.recognition.gallery import GalleryStore

    with GalleryStore(gallery) as store:
        view_counts, matcher_name = store.get_view_counts(), store.matcher.name
    for name, count in view_counts.items():
        label = escape_control_characters(name) if sys.stdout.isatty() else name
        click.echo(f"{label}\t{count}".encode())
    log.info("%d enrolled (matcher: %s).", len(view_counts), matcher_name)


@command.command("views")
@click.argument("name")
@GALLERY_OPTION
@click.option(
    "--out",
    "output_directory",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Also save each view as DIR/view-<number>.png.",
)
@overwrite_option
def list_views(name: str, gallery: Path, output_directory: Path | None, overwrite: bool) -> None:
    """Print each view of a person: its number, yaw and pitch, separated by tabs."""
    from streamface.pose.estimator import estimate_pose
    from streamface.recognition.gallery import GalleryStore, serialize_view

    with GalleryStore(gallery) as store:
        views = dict(enumerate(store.read_views(name), 1))
    if output_directory:
        from streamface.exporters.face_images import write_face_images

        file_names = [f"view-{view_number}.png" for view_number in views]
        images = (serialize_view(view)[2] for view in views.values())
        write_face_images(output_directory, file_names, images, overwrite)
    for view_number, view in views.items():
        pose = estimate_pose(view.shape)
        click.echo(f"{view_number}\t{pose.yaw:z.0f}\t{pose.pitch:z.0f}")
    log.info("Columns: view number, yaw and pitch in degrees.")


@command.command("remove")
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@GALLERY_OPTION
@click.option(
    "--view",
    "view_numbers",
    metavar="N",
    type=int,
    multiple=True,
    help="Erase only this view, as numbered by `gallery views`. Repeatable.",
)
def remove_people(names: tuple[str, ...], gallery: Path, view_numbers: tuple[int, ...]) -> None:
    """Erase people (their names, face crops and embeddings), or single views."""
    from streamface.recognition.gallery import GalleryStore

    if view_numbers and len(names) > 1:
        raise UsageError(f"--view takes one NAME, not {len(names)}")
    with GalleryStore(gallery) as store:
        if view_numbers:
            store.remove_views(names[0], view_numbers)
            numbers_text = ", ".join(map(str, sorted(set(view_numbers))))
            log.info("Erased view %s of %s. Later views are renumbered.", numbers_text, names[0])
        else:
            store.remove_people(*names)
            log.info("Erased %s.", ", ".join(names))


@command.command("merge")
@click.argument("name")
@click.argument("target_name")
@GALLERY_OPTION
def merge_people(name: str, target_name: str, gallery: Path) -> None:
    """Join two people: NAME's views move to TARGET_NAME, and NAME is erased."""
    from streamface.recognition.gallery import GalleryStore

    with GalleryStore(gallery) as store:
        store.merge_people(name, target_name)
    log.info("Merged %s into %s.", name, target_name)


@command.command("rename")
@click.argument("name")
@click.argument("new_name")
@GALLERY_OPTION
def rename_person(name: str, new_name: str, gallery: Path) -> None:
    """Change a person's name."""
    from streamface.recognition.gallery import GalleryStore

    with GalleryStore(gallery) as store:
        store.rename_person(name, new_name)
    log.info("Renamed %s to %s.", name, new_name)


@command.command("rebuild")
@GALLERY_OPTION
@click.option("--matcher", type=MATCHER_CHOICE, help="Default: the gallery's current matcher.")
def rebuild_gallery(gallery: Path, matcher: str | None) -> None:
    """Recompute the embeddings of the stored crops, for another matcher or a newer release."""
    from tqdm import tqdm

    from streamface.enrolment.people import fetch_matcher
    from streamface.recognition.gallery import GalleryStore

    with GalleryStore(gallery) as store:
        new_matcher = fetch_matcher(matcher or store.matcher.name)
        with tqdm(total=len(store.get_view_counts()), unit="person", disable=None) as progress:

            def embed_views(views: list[FaceView]) -> np.ndarray:
                progress.update()
                return new_matcher.embed_all(views)

            store.rebuild_embeddings(new_matcher.id, embed_views)
    log.info("Rebuilt %s (matcher: %s).", gallery, new_matcher.id.name)
