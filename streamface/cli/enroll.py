"""`streamface enroll`."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

import click

from streamface.cli.gallery import GALLERY_OPTION, MATCHER_CHOICE
from streamface.errors import StreamfaceError, UsageError

if TYPE_CHECKING:
    from streamface.enrolment.people import EnrolmentResult

log = logging.getLogger(__name__)


@click.command("enroll")
@click.argument("name", required=False)
@click.argument("media", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option(
    "--folders",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Enrol everyone in DIR/<name>/<photos, clips>.",
)
@GALLERY_OPTION
@click.option("--matcher", type=MATCHER_CHOICE, help="For a new gallery. Default: sface.")
def command(
    name: str | None,
    media: tuple[Path, ...],
    folders: Path | None,
    gallery: Path,
    matcher: str | None,
) -> None:
    """Add a person to a gallery, from photos, clips or directories of them.

    Two or three different photos, or a clip in which the head turns, work best. The gallery is
    created if it is missing, and enrolling an existing name adds views to that person.
    """
    if not ((name is None) if folders else media):
        raise UsageError(
            "specify either a NAME and photos or clips of that person, or --folders DIR"
        )
    from tqdm import tqdm

    from streamface.enrolment.people import Enrolment
    from streamface.recognition.gallery import normalize_name

    people = _list_people(folders) if folders else [(normalize_name(name or ""), media)]
    enrolled_count = 0
    with Enrolment(gallery, matcher) as enrolment:
        files = [
            (person_name, [file for path in paths for file in _list_media_files(path)])
            for person_name, paths in people
        ]
        results = enrolment.add_people(files)
        for result in tqdm(results, total=len(people), unit="person", leave=False, disable=None):
            log_enrolment_result(result)
            enrolled_count += result.is_accepted
    if not enrolled_count:
        raise StreamfaceError(
            "nobody was enrolled: specify a photo or clip that shows one clear face"
        )
    log.info(
        "Enrolled %s in %s (matcher: %s).",
        f"{enrolled_count} of {len(people)} people" if folders else people[0][0],
        gallery,
        enrolment.matcher.id.name,
    )


def _list_entries(directory: Path) -> list[Path]:
    """Exclude hidden files, and the metadata files of operating systems and archivers."""
    metadata_names = ("thumbs.db", "desktop.ini", "__macosx", "@eadir")
    return sorted(
        path
        for path in directory.iterdir()
        if not path.name.startswith(".") and path.name.lower() not in metadata_names
    )


def _list_people(directory: Path) -> list[tuple[str, tuple[Path, ...]]]:
    from streamface.recognition.gallery import normalize_name

    people: list[tuple[str, tuple[Path, ...]]] = []
    for path in _list_entries(directory):
        try:
            if not path.is_dir():
                raise UsageError("it is not in a person's directory")
            people.append((normalize_name(path.name), (path,)))
        except UsageError as error:
            log.warning("Skipped %s: %s.", path, error)
    if not people:
        raise StreamfaceError(
            f"{directory} has no subdirectories: put each person's photos in DIR/<name>"
        )
    return people


def _list_media_files(path: Path) -> list[Path]:
    from streamface.media.sources import IMAGE_SUFFIXES, VIDEO_SUFFIXES

    if not path.is_dir():
        return [path]
    try:
        entries = _list_entries(path)
    except OSError as error:
        log.warning("Skipped %s: %s.", path, error.strerror)
        return []
    files = []
    for entry in entries:
        if entry.is_file() and entry.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES:
            files.append(entry)
        else:
            log.warning("Skipped %s: it is not a photo or a clip.", entry)
    return files


def log_enrolment_result(result: EnrolmentResult) -> None:
    for path, reason in result.skipped:
        log.warning(
            "Skipped %s: %s.", path, reason.removeprefix(f"Cannot read {path}: ").rstrip(".")
        )
    if not result.is_accepted:
        log.warning("%s: not enrolled, because no photo or clip was usable.", result.name)
        return
    log.info("%s: %d new view%s.", result.name, result.count, "" if result.count == 1 else "s")
    if result.lookalikes:
        log.warning(
            "Warning: %s's face also matches %s. If they are one person, remove one of the "
            "names: a face that matches both stays unidentified.",
            result.name,
            ", ".join(result.lookalikes),
        )
    if result.mismatches_existing_views:
        log.warning("Warning: these views do not match the earlier views of %s.", result.name)
