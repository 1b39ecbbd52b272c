"""Opening a URL in FFmpeg: credentials, certificates and HTTP resumption."""

import errno
import os
from collections.abc import Callable

import av
from av.container import InputContainer

from streamface.media.decoding import DecoderConfig
from streamface.media.tls import (
    TLS_DEFAULT_PORTS,
    create_tls_context,
    diagnose_tls_failure,
    find_system_ca_file,
)
from streamface.media.urls import parse_url

AUTHENTICATION_ERRORS = (av.HTTPUnauthorizedError, av.HTTPForbiddenError)
# FFmpeg requests the remaining byte range after 0, 1, 3 and 7 s.
MAX_RESUME_DELAY_S = 7


class UrlOpener:
    """Opens one URL, and caches the credential encoding and TLS host name that worked."""

    def __init__(
        self, location: str, decoder_config: DecoderConfig, ca_file: str | None = None
    ) -> None:
        self.url = parse_url(location)
        self._decoder_config = decoder_config
        self._candidate_urls = self.url.list_encodings()
        self._ca_file = os.path.expanduser(ca_file) if ca_file else find_system_ca_file()
        self._has_custom_ca_file = bool(ca_file)
        # An `http` URL needs `ca_file` too, for a redirect to `https`.
        self._options = {"ca_file": self._ca_file}
        if self.url.scheme in ("http", "https"):
            self._options |= {"reconnect": "1", "reconnect_delay_max": str(MAX_RESUME_DELAY_S)}
        elif self.url.scheme.startswith("rtsp"):
            self._options |= {"rtsp_transport": "tcp", "allowed_media_types": "video"}
        self._is_https_playlist = self.url.scheme == "https" and ".m3u8" in self.url.path_and_query

    def open(
        self, open_timeout_s: float, read_timeout_s: float, options: dict[str, str]
    ) -> InputContainer:
        if self._has_custom_ca_file:
            create_tls_context(self._ca_file)  # FFmpeg would ignore an invalid file.
        while True:
            try:
                # Unlike `container_options`, `options` may be unused without a warning.
                container = self._decoder_config.open_container(
                    self._candidate_urls[0],
                    options=self._options | options,
                    timeout=(open_timeout_s, read_timeout_s),
                    io_open=self._create_io_open(read_timeout_s),
                )
            except AUTHENTICATION_ERRORS:
                if len(self._candidate_urls) == 1:
                    raise
                del self._candidate_urls[0]
            except av.FFmpegError as error:
                is_tls_error = self.url.scheme in TLS_DEFAULT_PORTS and error.errno == errno.EIO
                if not is_tls_error:
                    raise
                host_name = diagnose_tls_failure(self.url, self._ca_file, open_timeout_s)
                if host_name in (None, self._options.get("verifyhost")):
                    raise
                self._options["verifyhost"] = str(host_name)
            else:
                del self._candidate_urls[1:]
                return container

    def _create_io_open(self, timeout_s: float) -> Callable | None:
        """FFmpeg's HLS demuxer does not pass `ca_file` on to its requests for segments."""
        if not self._is_https_playlist:
            return None
        from streamface.media.hls import create_io_open

        context = create_tls_context(self._ca_file)
        context.check_hostname = "verifyhost" not in self._options
        return create_io_open(context, timeout_s)
