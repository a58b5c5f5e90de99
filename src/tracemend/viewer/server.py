"""The viewer's server. It listens at once, and is given its run when that has been read."""

import html
import os
import socket
import threading
from concurrent.futures import CancelledError
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Self

lazy import uvicorn

from tracemend.model.errors import TracemendError
from tracemend.viewer.guard import Guard
lazy from tracemend.viewer.app import App
lazy from tracemend.viewer.viewed import Viewed


@dataclass
class Shown:
    viewed: Viewed | None = None
    progress: tuple[str, int, int] = ("Opening", 0, 0)


class Viewer:
    """Serves on loopback until it is closed. A notebook shows it inline.

    `proxy` is the address at which a proxy offers the port, with `{port}` for its number.
    """

    def __init__(self, port: int = 0, proxy: str | None = None) -> None:
        try:
            listener = socket.create_server(("127.0.0.1", port))
        except (OSError, OverflowError) as error:
            reason = os.strerror(error.errno or 0).lower() if isinstance(error, OSError) else error
            raise TracemendError(
                f"cannot listen on port {port}: {reason}. Give another, or none for a free one."
            ) from None
        self.held = ExitStack()  # what must last as long as the server
        self.held.enter_context(listener)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port: int = listener.getsockname()[1]
        proxy = proxy or os.environ.get("TRACEMEND_PROXY")
        self.proxy = proxy and proxy.replace("{port}", str(self.port)).rstrip("/")
        try:
            guard = Guard(self.proxy)
        except TracemendError:
            listener.close()
            raise
        self.url = f"{self.proxy or f'http://127.0.0.1:{self.port}'}/{guard.token}/"
        self._shown, self._closed = Shown(), False
        self._server: uvicorn.Server | None = None
        self._thread = threading.Thread(target=self._serve, args=(listener, guard), daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Viewer: {self.url}>"

    def _repr_html_(self) -> str:
        url = html.escape(self.url)
        return (
            f'<iframe src="{url}" title="Tracemend" style="width:100%;height:720px;border:0">'
            f'</iframe><a href="{url}" target="_blank" rel="noreferrer">Open in a new tab</a>'
        )

    def progress(self, stage: str, done: int, total: int) -> None:
        if self._closed:
            raise CancelledError  # stops an analysis that a request began
        self._shown.progress = stage, done, total

    def show(self, viewed: Viewed) -> None:
        self._shown.viewed = viewed

    def wait(self) -> None:
        self._thread.join()

    def close(self) -> None:
        self._closed = True
        if self._server:
            self._server.should_exit = self._server.force_exit = True
        for stop in self._shown.viewed.stoppers if self._shown.viewed else ():
            stop()
        self._thread.join()
        self._shown.viewed = None
        self.held.close()

    def _serve(self, listener: socket.socket, guard: Guard) -> None:
        config = uvicorn.Config(
            App(guard, self._shown),
            loop="asyncio",
            http="h11",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=120,
        )
        self._server = uvicorn.Server(config)
        if not self._closed:
            self._server.run([listener])
