"""A Dask preload module that keeps one broken TLS connection from closing the others.

After EPIPE, CPython leaves the error in OpenSSL's per-thread queue, and the next read on any other
connection fails with it (https://github.com/python/cpython/issues/148594). A scheduler then drops
healthy workers whenever a peer disconnects. docs/cluster.md names this module.
"""

import ssl
from contextlib import suppress
from functools import cache
from typing import Any

from tornado.iostream import SSLIOStream


def dask_setup(_server: object) -> None:
    """Dask calls this in each scheduler, worker or nanny that preloads the module."""
    install_error_queue_reset()


@cache
def install_error_queue_reset() -> None:
    """Clear OpenSSL's error queue whenever Tornado closes a stream, as it does after an error."""
    close_stream, context = SSLIOStream.close, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

    def close_and_clear_errors(stream: SSLIOStream, exc_info: Any = False) -> None:
        with suppress(ssl.SSLError):  # `ssl` has no ERR_clear_error, but this failure calls it
            context.set_ciphers("no-such-cipher")
        close_stream(stream, exc_info)

    SSLIOStream.close = close_and_clear_errors  # type: ignore[method-assign, assignment]
