"""The live page's JSON API. Each handler runs in a thread of the server's pool."""

from pathlib import Path
from typing import Any

from msgspec import Struct

from streamface.errors import StreamfaceError
from streamface.imaging.alignment import ALIGNED_CROP_PX
from streamface.imaging.image_buffer import ImageBuffer
from streamface.recognition.gallery import GalleryStore
from streamface.web.jpeg import encode_jpeg
from streamface.web.preview import SourcePreview
from streamface.web.server import ApiHandler

_LONG_POLL_TIMEOUT_S = 0.8


class EmptyRequest(Struct):
    pass


class SnapshotRequest(Struct):
    source: str
    after: int


class TrackRequest(Struct):
    source: str
    track: int | None


class EnrolmentRequest(Struct):
    source: str
    track: int
    name: str


class RemovalRequest(Struct):
    name: str


class PageApi:
    def __init__(self, previews: dict[str, SourcePreview], gallery_path: str | None) -> None:
        self._previews = previews
        self._gallery_path = gallery_path
        self._last_polled_preview: SourcePreview | None = None

    @property
    def is_watched(self) -> bool:
        """Whether a page is polling any of the sources."""
        return self._last_polled_preview is not None and self._last_polled_preview.is_watched

    def get_handlers(self) -> dict[str, ApiHandler]:
        return {
            "run": (EmptyRequest, self._get_run_info),
            "next": (SnapshotRequest, self._poll_snapshot),
            "lighting": (TrackRequest, self._render_lighting_crops),
            "recenter": (TrackRequest, self._recenter_pose),
            "gallery": (EmptyRequest, self._list_gallery),
            "hold": (TrackRequest, self._pin_views),
            "enroll": (EnrolmentRequest, self._enroll_track),
            "remove": (RemovalRequest, self._remove_person),
        }

    def _get_run_info(self, _: EmptyRequest) -> dict[str, Any]:
        gallery_name = Path(self._gallery_path).name if self._gallery_path else None
        return {"sources": list(self._previews), "gallery": gallery_name}

    def _poll_snapshot(self, request: SnapshotRequest) -> dict[str, Any]:
        preview = self._last_polled_preview = self._get_preview(request.source)
        snapshot = preview.wait_for_snapshot(request.after, _LONG_POLL_TIMEOUT_S)
        online_sources = (
            source for source, other in self._previews.items() if other.state == "online"
        )
        return {
            "snapshot": snapshot,
            "samples": preview.get_samples(request.after, snapshot.number if snapshot else 0),
            "online": next(online_sources, None),
            "state": preview.state,
            "reason": preview.reason,
            "stats": preview.stats,
            "recentered": preview.neutral_pose is not None,
        }

    def _render_lighting_crops(self, request: TrackRequest) -> dict[str, bytes] | None:
        """Run DL-IN on request, so that the pipeline need not run it while no page is open."""
        from streamface.illumination.normalizer import normalize_aligned_crop

        track_views = self._get_preview(request.source).get_track_views(request.track)
        if (view := track_views.latest_view) is None:
            return None
        if view.normalized is None:
            view.normalized = normalize_aligned_crop(view.crop, track_views.off_axis_angle_deg)
        crops = {"before": view.crop, "after": view.normalized}
        return {
            name: encode_jpeg(ImageBuffer.from_array(crop), ALIGNED_CROP_PX)
            for name, crop in crops.items()
        }

    def _recenter_pose(self, request: TrackRequest) -> None:
        self._get_preview(request.source).set_neutral_pose(request.track)

    def _list_gallery(self, _: EmptyRequest) -> list[tuple[str, int]]:
        if not GalleryStore.exists(self._require_gallery_path()):
            return []
        with GalleryStore(self._require_gallery_path()) as gallery:
            return list(gallery.get_view_counts().items())

    def _pin_views(self, request: TrackRequest) -> None:
        self._get_preview(request.source).pin_views(request.track)

    def _enroll_track(self, request: EnrolmentRequest) -> str:
        from streamface.enrolment.people import Enrolment

        path = self._require_gallery_path()
        views = self._get_preview(request.source).get_enrolment_views(request.track)
        with Enrolment(path) as enrolment:
            result = enrolment.add(request.name, views)
        sentences = [f"Enrolled {result.name}."]
        if result.mismatches_existing_views:
            sentences.append("This face does not match their existing views.")
        if result.lookalikes:
            sentences.append(f"This face also matches {', '.join(result.lookalikes)}.")
        return " ".join(sentences)

    def _remove_person(self, request: RemovalRequest) -> str:
        with GalleryStore(self._require_gallery_path()) as gallery:
            gallery.remove_people(request.name)
        return f"Removed {request.name}."

    def _get_preview(self, source: str) -> SourcePreview:
        if source not in self._previews:
            raise StreamfaceError(f"This run has no source {source!r}.")
        return self._previews[source]

    def _require_gallery_path(self) -> str:
        if not self._gallery_path:
            raise StreamfaceError("This run has no gallery. Run again with --gallery people.db.")
        return self._gallery_path
