"""What a failed request means, by each API's own account of its errors."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from enum import Enum, auto
from time import time
from typing import Any

_QUOTA_CODE = re.compile(r"insufficient_quota|billing_|credit_balance|(spend|usage)_limit")
_QUOTA_WORDS = re.compile(r"credit balance is too low|API usage limits|spend limit", re.IGNORECASE)
_CONTEXT = re.compile(r"prompt is too long|context[ _](length|window|size|limit)|maximum model length", re.IGNORECASE)
_FILTERED = re.compile(r"content[ _]filter|content_policy|invalid_prompt")
_NEVER_SENT = ("ConnectError", "ConnectTimeout", "PoolTimeout")
_SHOWN = 400


class Cause(Enum):
    RATE_LIMIT = auto()
    OUTAGE = auto()
    """An overload, a server's error, a lost connection or a reply that cannot be read."""
    UNREACHABLE = auto()
    QUOTA = auto()
    KEY = auto()
    CONTEXT = auto()
    FILTERED = auto()
    REQUEST = auto()
    """Sending the same again would not help."""


@dataclass(frozen=True)
class Failure:
    cause: Cause
    text: str
    wait_s: float | None = None
    """How long the server asks to be left alone."""
    maybe_billed: bool = False


def connection_failure(error: Exception) -> Failure:
    """From an SDK's `APIConnectionError`."""
    if type(error.__cause__).__name__ in _NEVER_SENT:
        return Failure(Cause.UNREACHABLE, "no connection could be made")
    what = "no reply came in time" if "Timeout" in type(error).__name__ else "the connection was lost"
    return Failure(Cause.OUTAGE, what, maybe_billed=True)


def status_failure(status: int, headers: Mapping[str, str], body: Any) -> Failure:
    """From an SDK's `APIStatusError`. Anthropic's gives the whole body, and OpenAI's the `error` in it."""
    error = body.get("error", body) if isinstance(body, dict) else body
    fields = error if isinstance(error, dict) else {}
    details = fields["details"] if isinstance(fields.get("details"), dict) else {}
    codes = [str(code) for code in (details.get("error_code"), fields.get("code"), fields.get("type")) if code]
    message = " ".join(str(fields.get("message") or error or "").split())
    cause = _cause(status, " ".join(codes), message)
    if cause in (Cause.RATE_LIMIT, Cause.OUTAGE) and headers.get("x-should-retry") == "false":
        cause = Cause.REQUEST
    text = " ".join([f"HTTP {status}", *codes[:1]]) + (f": {message[:_SHOWN].rstrip('.')}" if message else "")
    return Failure(cause, text, _retry_after(headers), maybe_billed=status == 504)


def _cause(status: int, codes: str, message: str) -> Cause:
    if status == 402 or _QUOTA_CODE.search(codes) or (status in (400, 429) and _QUOTA_WORDS.search(message)):
        return Cause.QUOTA
    if status in (401, 403):
        return Cause.KEY
    if status == 429:
        # This one request is more than a whole minute's allowance.
        return Cause.REQUEST if message.startswith("Request too large") else Cause.RATE_LIMIT
    if status in (408, 409) or status >= 500:
        return Cause.OUTAGE
    if status == 413 or _CONTEXT.search(f"{codes} {message}"):
        return Cause.CONTEXT
    return Cause.FILTERED if _FILTERED.search(f"{codes} {message}") else Cause.REQUEST


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit_s in (("retry-after-ms", 1e-3), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d+)?", headers.get(name, "")):
            return float(headers[name]) * unit_s
    date = parsedate_tz(headers.get("retry-after"))
    return max(mktime_tz(date) - time(), 0) if date else None
