"""The output that every run has: events on a ZeroMQ socket."""

import logging
from typing import Annotated

from msgspec import Meta

from streamface.events.schema import MAX_MESSAGE_BYTES
from streamface.frame import Frame, SourceStatus
from streamface.graph.planning.paths import INPUT_PATH
from streamface.graph.stage import Stage

log = logging.getLogger(__name__)


class PublishStage(Stage):
    """Publish the events on a ZeroMQ socket, for `listen`, `subscribe()` and any other client."""

    needs = {"events"}
    shared = True
    endpoint: Annotated[
        str | None, Meta(description="The endpoint to bind; by default, in the runtime directory.")
    ] = None
    key: Annotated[
        str | None,
        Meta(description="This run's .key_secret file. Required for remote subscribers."),
        INPUT_PATH,
    ] = None
    allow: Annotated[
        list[str] | str,
        Meta(description="The .key files of subscribers, or directories of them."),
        INPUT_PATH,
    ] = []

    def open(self) -> None:
        from streamface.events.publisher import Publisher

        allowed_key_paths = [self.allow] if isinstance(self.allow, str) else self.allow
        self._publisher = Publisher(self.endpoint, self.key, allowed_key_paths)
        for path in self._publisher.files:
            self.context.remove_if_killed(path)
        log.info("Publishing events on %s", self._publisher.endpoint)

    def process(self, frame: Frame) -> None:
        self._publisher.send(frame.events)

    def stream_changed(self, status: SourceStatus) -> None:
        self._publisher.send(status.events)

    def close(self) -> None:
        self._publisher.close()
        if count := self._publisher.malformed_count:
            log.warning("Dropped %d malformed messages from subscribers.", count)
        if count := self._publisher.oversized_count:
            log.warning(
                "Did not publish %d events over %d MiB. Reduce the data in `extra` and `emit`.",
                count,
                MAX_MESSAGE_BYTES // 2**20,
            )
