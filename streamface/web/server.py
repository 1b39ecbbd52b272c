"""The live page's HTTP server. It listens on loopback, and requires the token in its URL."""

import asyncio
import re
import secrets
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from streamface.errors import StreamfaceError

MAX_REQUEST_BYTES = 4096
_STATIC_DIRECTORY = Path(__file__).with_name("static")
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
# Any port is allowed, for SSH tunnels. Other host names are rejected, against DNS rebinding.
_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

type ApiHandler = tuple[type[msgspec.Struct], Callable[[Any], Any]]
"""The type of a request's JSON body, and the blocking function that handles it."""


class PageServer:
    """Serves the page at `url`, and each of `handlers` by POST at `url` + `api/<name>`."""

    def __init__(self, port: int, handlers: Mapping[str, ApiHandler]) -> None:
        self._handlers = handlers
        self._token = secrets.token_urlsafe(18)
        self._single_use_tokens: set[str] = set()
        app = web.Application(
            middlewares=[self._authorize_request], client_max_size=MAX_REQUEST_BYTES
        )
        app.router.add_get("/{token}", self._redirect_to_page)
        app.router.add_get("/{token}/", self._serve_file)
        app.router.add_get(r"/{token}/{name:\w+\.\w+}", self._serve_file)
        app.router.add_post("/{token}/api/{name}", self._handle_api_request)
        app.on_response_prepare.append(self._add_headers)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        self._loop = asyncio.new_event_loop()
        # Each open page blocks one thread in its long poll for the next snapshot.
        self._loop.set_default_executor(ThreadPoolExecutor(32, "page"))
        self._loop.run_until_complete(self._runner.setup())
        try:
            self._loop.run_until_complete(web.TCPSite(self._runner, "127.0.0.1", port).start())
        except OSError:
            self._close_event_loop()
            raise StreamfaceError(
                f"Cannot serve the live page on port {port}. Choose another show.port, or 0."
            ) from None
        self._origin = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        self.url = f"{self._origin}/{self._token}/"
        self._thread = threading.Thread(target=self._loop.run_forever, name="page", daemon=True)
        self._thread.start()

    def create_single_use_url(self) -> str:
        """Return a URL that is valid once, as other users can read a browser's command line."""
        self._single_use_tokens.add(token := secrets.token_urlsafe(18))
        return f"{self._origin}/{token}"

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._close_event_loop()

    def _close_event_loop(self) -> None:
        self._loop.run_until_complete(self._runner.cleanup())
        self._loop.close()

    @web.middleware
    async def _authorize_request(
        self, request: web.Request, handler: Handler
    ) -> web.StreamResponse:
        headers, expected_origin = request.headers, f"http://{request.host}"
        is_cross_site_subresource = (
            headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
            and headers.get("Sec-Fetch-Dest") != "document"
        )
        if (
            not _LOOPBACK_HOST.fullmatch(request.host)
            or headers.get("Origin", expected_origin) != expected_origin
            or is_cross_site_subresource
        ):
            raise web.HTTPForbidden(text="The live page rejects requests from other origins.")
        token = request.match_info.get("token", "")
        if token in self._single_use_tokens:
            self._single_use_tokens.remove(token)
            return await self._redirect_to_page(request)
        if not (token.isascii() and secrets.compare_digest(token, self._token)):
            raise web.HTTPForbidden(text="Open the link that `streamface run --show` printed.")
        return await handler(request)

    async def _add_headers(self, request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_SECURITY_HEADERS)

    async def _redirect_to_page(self, request: web.Request) -> web.Response:
        raise web.HTTPFound(f"/{self._token}/")

    async def _serve_file(self, request: web.Request) -> web.Response:
        path = _STATIC_DIRECTORY / request.match_info.get("name", "index.html")
        if path not in _STATIC_DIRECTORY.iterdir():
            raise web.HTTPNotFound
        return web.Response(text=path.read_text("utf-8"), content_type=_MEDIA_TYPES[path.suffix])

    async def _handle_api_request(self, request: web.Request) -> web.Response:
        if request.match_info["name"] not in self._handlers:
            raise web.HTTPNotFound
        request_type, handler = self._handlers[request.match_info["name"]]
        try:
            body = msgspec.json.decode(await request.read(), type=request_type)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            return _create_json_response({"error": f"Bad request: {error}"}, 400)
        try:
            return _create_json_response(await asyncio.to_thread(handler, body), 200)
        except StreamfaceError as error:
            return _create_json_response({"error": str(error)}, 409)


def _create_json_response(payload: Any, status: int) -> web.Response:
    body = msgspec.json.encode(payload)
    return web.Response(body=body, status=status, content_type="application/json")
