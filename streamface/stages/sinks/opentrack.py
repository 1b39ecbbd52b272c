"""Head tracking for games, through opentrack's input "UDP over network"."""

import logging
import math
import socket
import struct
from typing import Annotated

from msgspec import Meta

from streamface.errors import UsageError
from streamface.frame import Face, Frame
from streamface.graph.stage import Stage
from streamface.pose.angles import Pose

log = logging.getLogger(__name__)
_PACKET = struct.Struct("<6d")
_RESELECT_TIMEOUT_S = 1.0


class OpentrackStage(Stage):
    """Send the largest face's position and angles to opentrack, until its track is lost."""

    needs = {"events", "pose"}
    shared = True
    host: Annotated[str, Meta(description="opentrack's host name.")] = "127.0.0.1"
    port: Annotated[int, Meta(ge=1, le=65535, description="opentrack's UDP port.")] = 4242
    source: Annotated[str | None, Meta(description="The source to use; by default, the first.")] = (
        None
    )

    def open(self) -> None:
        self._source = self.source or self.context.sources[0]
        if self._source not in self.context.sources:
            raise UsageError(
                f"There is no source {self._source!r} for opentrack.source. "
                f"Choose from: {', '.join(self.context.sources)}."
            )
        try:
            # opentrack listens on IPv4, while `localhost` often resolves to IPv6 first.
            self._address = socket.gethostbyname(self.host), self.port
        except OSError, UnicodeError:
            raise UsageError(
                f"Cannot resolve the host {self.host!r}. "
                "Set opentrack.host to a host name or an IPv4 address."
            ) from None
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.setblocking(False)
        self._track_id: int | None = None
        self._last_seen_t = -math.inf
        self._has_warned = False
        log.info("Sending the head pose to opentrack at %s:%d", *self._address)

    def process(self, frame: Frame) -> None:
        face = self._select_face(frame) if frame.source == self._source else None
        if face is None or face.position is None:
            return
        x_mm, y_mm, z_mm = face.position
        assert face.yaw is not None and face.pitch is not None and face.roll is not None
        # The convention of opentrack's webcam tracker: centimetres, y up, camera-axis angles.
        angles = Pose(face.yaw, face.pitch, face.roll).to_camera_axes(face.position)
        packet = _PACKET.pack(x_mm / 10, -y_mm / 10, z_mm / 10, *angles)
        try:
            self._socket.sendto(packet, self._address)
        except OSError as error:
            if not self._has_warned:
                log.warning("Cannot reach opentrack (%s). Retrying.", error.strerror)
            self._has_warned = True

    def close(self) -> None:
        self._socket.close()

    def _select_face(self, frame: Frame) -> Face | None:
        """Return the selected track's face. Select anew after `_RESELECT_TIMEOUT_S` without it.

        The timeout keeps a background face from being selected during a brief occlusion.
        """
        assert frame.t is not None
        faces = [face for face in frame.faces if face.track == self._track_id]
        if not faces and frame.t - self._last_seen_t >= _RESELECT_TIMEOUT_S:
            faces = frame.faces
        if not faces:
            return None
        face = max(faces, key=lambda face: face.box[2] * face.box[3])
        self._track_id, self._last_seen_t = face.track, frame.t
        return face
