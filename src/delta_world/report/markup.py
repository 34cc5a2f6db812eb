"""HTML in which text is escaped unless it was made here."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any


class Html(str):
    """Markup that is safe to put in a page as it is."""


def tag(name: str, /, *children: str | Iterable[str] | None, **attributes: object) -> Html:
    """A trailing `_` of an attribute is dropped, as in `class_`, and any other becomes a hyphen."""
    pairs = (f' {key.rstrip("_").replace("_", "-")}="{escape(str(value))}"' for key, value in attributes.items())
    parts = (part for child in children if child for part in ([child] if isinstance(child, str) else child))
    content = "".join(part if isinstance(part, Html) else escape(part, quote=False) for part in parts)
    return Html(f"<{name}{''.join(pairs)}>{content}</{name}>")


def table(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> Html:
    head = tag("tr", (tag("th", name) for name in header))
    body = (tag("tr", (tag("td", figure(value)) for value in row)) for row in rows)
    return tag("div", tag("table", tag("thead", head), tag("tbody", body)), class_="table")


def figure(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.3f}" if value == 0 or 0.001 <= abs(value) < 1e5 else f"{value:.1e}"
    return "–" if value is None else value if isinstance(value, str) else str(value)


def coloured(name: str, index: int) -> Html:
    """A name after a dot in the colour of its lines."""
    return tag("span", name, class_="run-name", data_colour=index)


def prose(text: str) -> list[str]:
    return [tag("code", part) if index % 2 else part for index, part in enumerate(text.split("`"))]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
