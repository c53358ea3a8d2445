"""uvicorn in a thread."""

import asyncio
import socket
import ssl
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from aggregator.security.rates import sender_of

MOST_CONNECTIONS, MOST_OF_AN_ADDRESS = 2000, 200
HEADER_SECONDS, CONNECTION_SECONDS = 15.0, 900.0  # a download that is cut off resumes


def _bounded_protocol() -> type[H11Protocol]:
    """uvicorn waits for ever for a request or a slow reader, so one client could hold every connection."""
    held = Counter[str]()

    class Bounded(H11Protocol):
        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._sender = sender_of(self.client[0] if self.client else "")
            held[self._sender] += 1
            self._timers = [
                self.loop.call_later(HEADER_SECONDS, lambda: None if self.cycle else transport.abort()),
                self.loop.call_later(CONNECTION_SECONDS, transport.abort),
            ]
            if held[self._sender] > MOST_OF_AN_ADDRESS:
                transport.abort()

        def connection_lost(self, exc: Exception | None) -> None:
            super().connection_lost(exc)
            for timer in self._timers:
                timer.cancel()
            held[self._sender] -= 1
            if not held[self._sender]:
                del held[self._sender]

    return Bounded


@contextmanager
def http_server(app: ASGIApp, listener: socket.socket, tls: ssl.SSLContext | None) -> Iterator[None]:
    config = uvicorn.Config(
        app,
        log_config=None,
        log_level="error",
        http=_bounded_protocol(),
        headers=[("Connection", "close")],
        ws="none",
        proxy_headers=False,
        server_header=False,
        limit_concurrency=MOST_CONNECTIONS,
        timeout_graceful_shutdown=2,
    )
    config.load()
    config.ssl, server = tls, uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="keyhole-http", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join(5)
