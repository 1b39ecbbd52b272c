"""HTTPS requests on behalf of FFmpeg's HLS demuxer, which cannot be given a CA file."""

import errno
import ssl
from collections.abc import Callable
from http.client import HTTPException
from io import BytesIO
from urllib import request
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit

import av

from streamface.errors import StreamfaceError

MAX_SEGMENT_BYTES = 256 * 1024 * 1024


def create_io_open(
    context: ssl.SSLContext, timeout_s: float
) -> Callable[[str, int, dict[str, str]], BytesIO]:
    """Return an `io_open` callback for `av.open`, which raises the errors that FFmpeg would."""
    password_manager = request.HTTPPasswordMgrWithDefaultRealm()
    opener = request.build_opener(
        request.HTTPSHandler(context=context),
        request.HTTPCookieProcessor(),
        request.HTTPBasicAuthHandler(password_manager),
    )

    def download_resource(location: str, _flags: int, options: dict[str, str]) -> BytesIO:
        url = urlsplit(location)
        if url.scheme not in ("http", "https"):
            raise StreamfaceError("Its playlist has encrypted or non-HTTP segments.")
        address = url.netloc.rpartition("@")[2]
        if url.username:
            credentials = unquote(url.username), unquote(url.password or "")
            password_manager.add_password(None, f"{url.scheme}://{address}", *credentials)
        headers = {}
        if "end_offset" in options:
            headers["Range"] = f"bytes={options['offset']}-{int(options['end_offset']) - 1}"
        try:
            http_request = request.Request(url._replace(netloc=address).geturl(), headers=headers)
            with opener.open(http_request, timeout=timeout_s) as response:
                data = response.read(MAX_SEGMENT_BYTES + 1)
        except HTTPError as error:
            error.close()
            is_denied = error.code in (401, 403)
            error_type = av.HTTPUnauthorizedError if is_denied else av.HTTPOtherClientError
            raise error_type(0, f"Server returned {error.code}") from None
        except (OSError, HTTPException) as error:
            cause = getattr(error, "reason", error)
            message = getattr(cause, "strerror", None) or "Input/output error"
            raise av.error.OSError(errno.EIO, message) from None
        if len(data) > MAX_SEGMENT_BYTES:
            raise StreamfaceError(f"A segment is over the limit of {MAX_SEGMENT_BYTES:,} bytes.")
        return BytesIO(data)

    return download_resource
