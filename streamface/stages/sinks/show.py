"""The live page."""

import logging
import os
import sys
import threading
import time
import webbrowser
from typing import Annotated

from msgspec import Meta

from streamface.frame import Frame, SourceStatus
from streamface.graph.planning.paths import INPUT_PATH
from streamface.graph.stage import ServingStage

log = logging.getLogger(__name__)
_FIRST_VIEWER_TIMEOUT_S = 5.0
_STILL_IMAGE_DURATION_S = 1.5
_MAX_FRAME_INTERVAL_S = 1.0


class ShowStage(ServingStage):
    """Serve a page with the video, the people present, pose plots and the gallery."""

    needs = {"image", "events"}
    provides = {"enrolment"}
    side_branch = True
    serve: Annotated[bool, Meta(description="Whether to serve the page.")] = False
    port: Annotated[
        int, Meta(ge=0, le=65535, description="The port on 127.0.0.1; 0 selects a free one.")
    ] = 0
    gallery: Annotated[
        str | None, Meta(description="The gallery that the page edits."), INPUT_PATH
    ] = None
    browser: Annotated[
        bool, Meta(description="Open the page, when run from a terminal on a desktop.")
    ] = True
    play: Annotated[
        bool | None,
        Meta(
            description="Play files in real time even while the page has no viewer; "
            "by default, only when run from a terminal."
        ),
    ] = None

    def enabled(self) -> bool:
        return self.serve

    def open(self) -> None:
        from streamface.web.page_api import PageApi
        from streamface.web.preview import SourcePreview
        from streamface.web.server import PageServer

        self._previews = {source: SourcePreview() for source in self.context.sources}
        self._page_api = PageApi(self._previews, self.gallery)
        self._server = PageServer(self.port, self._page_api.get_handlers())
        self.url = self._server.url
        log.info("Live page: %s", self.url)
        self._is_always_throttled = self.in_terminal if self.play is None else self.play
        self._viewer_deadline_s = time.monotonic() + _FIRST_VIEWER_TIMEOUT_S
        self._presentation_times: dict[str, tuple[float, float]] = {}
        """For each file, its last frame's stream time and monotonic presentation time."""
        if self.browser and self.in_terminal and _has_desktop():
            url = self._server.create_single_use_url()
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()

    def process(self, frame: Frame) -> None:
        is_throttled = not frame.live and (self._is_always_throttled or self._page_api.is_watched)
        if is_throttled:
            self._wait_for_presentation_time(frame)
        # In a terminal the page is served after a file ends, so its last image is retained.
        should_retain = self.in_terminal and not frame.live
        self._previews[frame.source].add_frame(frame, should_retain)
        if is_throttled and frame.file:
            time.sleep(_STILL_IMAGE_DURATION_S)

    def stream_changed(self, status: SourceStatus) -> None:
        self._previews[status.source].add_status(status)

    def close(self) -> None:
        self._server.close()

    def _wait_for_presentation_time(self, frame: Frame) -> None:
        """Throttle a file to real time, after waiting for the first viewer until the deadline."""
        assert frame.t is not None
        while time.monotonic() < self._viewer_deadline_s and not self._page_api.is_watched:
            time.sleep(0.05)
        now_s = time.monotonic()
        last_t, last_presentation_s = self._presentation_times.get(frame.source, (frame.t, now_s))
        presentation_s = max(
            now_s, last_presentation_s + min(frame.t - last_t, _MAX_FRAME_INTERVAL_S)
        )
        self._presentation_times[frame.source] = frame.t, presentation_s
        time.sleep(presentation_s - now_s)


def _has_desktop() -> bool:
    """Whether there is a display. Otherwise `webbrowser` starts a text browser in the terminal."""
    return sys.platform in ("win32", "darwin") or any(
        os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY")
    )
