"""`streamface visits`."""

import logging
import sys
import unicodedata
from datetime import date, datetime, time, timedelta
from pathlib import Path

import click

from streamface.cli.gallery import GALLERY_OPTION, MATCHER_CHOICE
from streamface.cli.output_options import overwrite_option
from streamface.errors import StreamfaceError, UsageError
from streamface.people.visit_log import VisitLog
from streamface.system.terminal import write_data

log = logging.getLogger(__name__)

_MAX_ENROLLED_VIEWS = 8
_DAY_OFFSETS = {"today": 0, "yesterday": -1}
_PERSON_ID = click.IntRange(0, 2**63 - 1)
_VISITS_OPTION = click.option(
    "--visits",
    "log_path",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The visit log that `run --visits` wrote.",
)


@click.group("visits")
def command() -> None:
    """List the visit log, and name or erase its people."""


@command.command("list")
@_VISITS_OPTION
@click.option("--day", metavar="DAY", help="YYYY-MM-DD, today or yesterday, in local time.")
@click.option("--person", metavar="ID|NAME", help="Only this person's visits.")
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["table", "csv", "json"]),
    default="table",
    show_default=True,
)
@click.option(
    "--snapshots",
    "snapshot_directory",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Also save each listed visit's snapshot as DIR/person-<id>-visit-<id>.jpg.",
)
@overwrite_option
def list_visits(
    log_path: Path,
    day: str | None,
    person: str | None,
    output_format: str,
    snapshot_directory: Path | None,
    overwrite: bool,
) -> None:
    """Print who came and when, oldest first."""
    from streamface.exporters import visit_list

    interval = () if day is None else _parse_day(day)
    if person is not None:
        person = unicodedata.normalize("NFC", person).strip().encode(errors="replace").decode()
    with VisitLog(log_path) as visit_log:
        visit_log.expire_people()
        visits = visit_log.list_visits(person, *interval)
        if snapshot_directory:
            from streamface.exporters.face_images import write_face_images

            file_names = [f"person-{visit.person}-visit-{visit.id}.jpg" for visit in visits]
            images = (visit_log.read_snapshot_jpeg(visit.id) for visit in visits)
            write_face_images(snapshot_directory, file_names, images, overwrite)
    format_visits = {
        "table": visit_list.format_visit_table,
        "csv": visit_list.format_visit_csv,
        "json": visit_list.format_visit_json,
    }[output_format]
    write_data(sys.stdout, format_visits(visits).encode())


@command.command("name")
@click.argument("person_id", metavar="ID", type=_PERSON_ID)
@click.argument("name")
@_VISITS_OPTION
@GALLERY_OPTION
@click.option("--matcher", type=MATCHER_CHOICE, help="For a new gallery. Default: sface.")
def name_person(
    person_id: int, name: str, log_path: Path, gallery: Path, matcher: str | None
) -> None:
    """Enrol an unnamed person from the snapshots of their visits.

    ID is the column `person` of `visits list`. The gallery is created if it is missing.
    """
    from streamface.cli.enroll import log_enrolment_result
    from streamface.enrolment.people import Enrolment
    from streamface.recognition.gallery import deserialize_view, normalize_name

    name = normalize_name(name)
    with VisitLog(log_path) as visit_log:
        visit_log.require_person(person_id)
        current_name = visit_log.find_name(person_id)
        if current_name not in (None, name) and current_name in _read_enrolled_names(gallery):
            raise StreamfaceError(
                f"person {person_id} is already enrolled as {current_name}: "
                "run `streamface gallery rename` or `gallery merge` first"
            )
        snapshots = visit_log.read_best_snapshots(person_id, _MAX_ENROLLED_VIEWS)
        if not snapshots:
            raise StreamfaceError(f"person {person_id} has no snapshot: use `streamface enroll`")
        with Enrolment(gallery, matcher) as enrolment:
            log_enrolment_result(enrolment.add(name, [deserialize_view(*row) for row in snapshots]))
        named_id = visit_log.name_person(person_id, name)
    if named_id != person_id:
        log.info("%s is person %d, so the visits of %d moved there.", name, named_id, person_id)
    log.info("Enrolled person %d as %s in %s.", named_id, name, gallery)


@command.command("forget")
@click.argument("person_ids", metavar="ID...", type=_PERSON_ID, nargs=-1, required=True)
@_VISITS_OPTION
def forget_people(person_ids: tuple[int, ...], log_path: Path) -> None:
    """Erase people from the log: their visits, snapshots, embeddings and names.

    ID is the column `person` of `visits list`.
    """
    with VisitLog(log_path) as visit_log:
        names = [name for person_id in person_ids if (name := visit_log.find_name(person_id))]
        visit_log.forget_people(*person_ids)
    log.info("Erased person %s from %s.", ", ".join(map(str, person_ids)), log_path)
    for name in names:
        log.warning("%s stays in the gallery until `streamface gallery remove`.", name)


def _read_enrolled_names(gallery_path: Path) -> set[str]:
    from streamface.recognition.gallery import GalleryStore

    if not GalleryStore.exists(gallery_path):
        return set()
    with GalleryStore(gallery_path) as store:
        return set(store.get_view_counts())


def _parse_day(text: str) -> tuple[float, float]:
    """Return the Unix times of a local day's start and end."""
    try:
        if text in _DAY_OFFSETS:
            day = date.today() + timedelta(_DAY_OFFSETS[text])
        else:
            day = date.fromisoformat(text)
        midnight = datetime.combine(day, time())
        return midnight.timestamp(), (midnight + timedelta(1)).timestamp()
    except ValueError, OverflowError:
        raise UsageError(f"--day must be YYYY-MM-DD, today or yesterday, not {text!r}") from None
