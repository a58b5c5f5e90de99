"""Answers HTTP requests: with the page's files, the progress of loading, or a route's answer."""

import asyncio
from collections.abc import Callable
from concurrent import futures
from dataclasses import dataclass

from isal import igzip
from msgspec import json
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import Receive, Scope, Send

from tracemend.model.errors import OUT_OF_MEMORY, TracemendError, is_out_of_memory
from tracemend.model.units import encodable
from tracemend.viewer import files
from tracemend.viewer.guard import Guard
lazy from tracemend.viewer.server import Shown
lazy from tracemend.viewer.viewed import Params, Viewed
lazy from tracemend.viewer.views import ROUTES

_HEAD = '<link rel="stylesheet" href="page.css">\n<script type="module" src="main.js"></script>'
_HEADERS = {
    "Content-Security-Policy": (
        f"{files.POLICY}; script-src 'self'; style-src 'self'; connect-src 'self'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_WORTH_PACKING = 16_000  # bytes: the browser is often at the far end of a tunnel


@dataclass
class App:
    guard: Guard
    shown: Shown

    def __post_init__(self) -> None:
        self._files = {
            f"/{name}": (text, "text/javascript") for name, text in files.scripts().items()
        }
        self._files["/page.css"] = files.styles(), "text/css"
        self._files["/"] = files.document(_HEAD), "text/html"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._respond(Request(scope))
        except asyncio.CancelledError, futures.CancelledError:
            response = PlainTextResponse("The viewer has been stopped.", 503)
        response.headers.update(_HEADERS)
        await response(scope, receive, send)

    async def _respond(self, request: Request) -> Response:
        if refusal := self.guard.refusal(request.scope["path"], request.headers):
            return PlainTextResponse(refusal, 403)
        if request.method != "GET":
            return PlainTextResponse("Only GET is allowed.", 405)
        if not (path := self.guard.within(request.scope["path"])):
            return RedirectResponse(f"{self.guard.token}/")
        if path in self._files:
            text, kind = self._files[path]
            return Response(text, media_type=kind)
        if path == "/data/status":
            for _ in range(0 if self.shown.viewed else 20):  # so that the page need not keep asking
                await asyncio.sleep(0 if self.shown.viewed else 0.01)
            status = {"ready": bool(self.shown.viewed), "progress": self.shown.progress}
            return Response(json.encode(status), media_type="application/json")
        if not (viewed := self.shown.viewed):
            return PlainTextResponse("The run is still loading.", 503)
        packs = "gzip" in request.headers.get("accept-encoding", "")
        if not (route := ROUTES.get(path.removeprefix("/data/"))):
            return PlainTextResponse("There is no such page.", 404)
        return await run_in_threadpool(_answer, route, viewed, Params(request.query_params), packs)


def _answer(
    route: Callable[[Viewed, Params], object], viewed: Viewed, params: Params, packs: bool
) -> Response:
    try:
        answer = route(viewed, params)
    except Exception as error:
        if not (short := is_out_of_memory(error)) and not isinstance(error, TracemendError):
            raise
        # An answer like any other, which browsers do not log.
        message = OUT_OF_MEMORY if short else encodable(str(error))
        return PlainTextResponse(message, headers={"Tracemend-Error": "1"})
    kind = "application/octet-stream" if isinstance(answer, bytes) else "application/json"
    body = answer if isinstance(answer, bytes) else json.encode(answer)
    if packs and len(body) > _WORTH_PACKING:
        return Response(igzip.compress(body, 1), 200, {"Content-Encoding": "gzip"}, kind)
    return Response(body, media_type=kind)
