"""A `/metrics` page that can wait until those who scrape it have seen its last values."""

import socket
import sys
from collections.abc import Callable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from threading import Condition, Thread
from time import monotonic
from typing import Any

_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_SCRAPER_HEADER = "X-Prometheus-Scrape-Timeout-Seconds"


@dataclass(frozen=True)
class _Visit:
    began: float
    regular: bool
    """It says that it is Prometheus, or it has been here before. Nobody waits for a single `curl`."""


class Endpoint(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, host: str, port: int, page: Callable[[], bytes], longest_interval_s: float) -> None:
        self.address_family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        super().__init__((str(address[0]), port), _Handler)
        self.page = page
        self._longest_interval_s = longest_interval_s
        self._visits: dict[tuple[str, str], _Visit] = {}
        self._visited = Condition()
        Thread(target=self.serve_forever, args=[0.2], name="metrics", daemon=True).start()

    @property
    def url(self) -> str:
        host, port = self.socket.getsockname()[:2]
        return f"http://{f'[{host}]' if ':' in host else host}:{port}/metrics"

    @property
    def scraped(self) -> bool:
        with self._visited:
            return bool(self._scrapes())

    def note_visit(self, visitor: tuple[str, str], began: float, *, is_prometheus: bool) -> None:
        with self._visited:
            self._visits = self._recent_visits()
            self._visits[visitor] = _Visit(began, is_prometheus or visitor in self._visits)
            self._visited.notify_all()

    def wait_for_scrapes(self, seconds: float) -> bool:
        """Wait until each scraper, and at least one, has read the page as it is now. Gives whether any did."""
        now = monotonic()
        with self._visited:
            self._visited.wait_for(lambda: min(self._scrapes(), default=now) > now, seconds)
            return max(self._scrapes(), default=now) > now

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A scraper that hangs up is no news for the run's log."""
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, client_address)

    def _recent_visits(self) -> dict[tuple[str, str], _Visit]:
        oldest = monotonic() - self._longest_interval_s
        return {visitor: visit for visitor, visit in self._visits.items() if visit.began > oldest}

    def _scrapes(self) -> list[float]:
        return [visit.began for visit in self._recent_visits().values() if visit.regular]


class _Handler(BaseHTTPRequestHandler):
    server: Endpoint
    timeout = 30

    def do_GET(self) -> None:
        if self.path.partition("?")[0] not in ("/", "/metrics"):
            self.send_error(404, "The figures are at /metrics")
            return
        began = monotonic()
        page = self.server.page()
        self.send_response(200)
        self.send_header("Content-Type", _CONTENT_TYPE)
        self.send_header("Content-Length", str(len(page)))
        self.end_headers()
        self.wfile.write(page)
        visitor = (self.client_address[0], self.headers.get("User-Agent", ""))
        self.server.note_visit(visitor, began, is_prometheus=_SCRAPER_HEADER in self.headers)

    def log_message(self, *_: Any) -> None:
        """Keep scrapes out of the run's log."""
