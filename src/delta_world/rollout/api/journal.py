"""The file of all that was paid for: each request before it is sent, and each reply as soon as it comes."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path

from delta_world.core.environment import ToolResult
from delta_world.core.errors import UserError
from delta_world.core.formats import Record, append_to_log, read_log
from delta_world.core.settings.agent import ApiSettings
from delta_world.rollout.api.provider import Tokens

_CACHE_WRITE_FACTOR = 1.25


def price_of(tokens: Tokens, api: ApiSettings) -> float | None:
    """In dollars; `None` without prices."""
    if api.input_price is None or api.output_price is None:
        return None
    read = api.input_price if api.cached_input_price is None else api.cached_input_price
    write = api.input_price * _CACHE_WRITE_FACTOR if api.cache_write_price is None else api.cache_write_price
    plain = tokens.input * api.input_price + tokens.output * api.output_price
    return (plain + tokens.cached_input * read + tokens.cache_write * write) / 1e6


@dataclass(frozen=True)
class Place:
    """One turn of one episode, and the results of the turn before, which the model is shown."""

    task: str
    episode: str
    turn: int
    shown: list[ToolResult]


@dataclass(frozen=True)
class Paid:
    """A reply's body, the results that it answers, and the `api.max_tokens` that it had."""

    body: Record
    shown: list[ToolResult]
    max_tokens: int


class Journal:
    """A request whose bill never came, because a connection or this process died, counts at the most it could cost."""

    def __init__(self, path: Path, model: str, settings: ApiSettings) -> None:
        self._path = path
        self._model = model
        self._settings = settings
        self._asked: list[Record] = []
        self._unbilled: dict[int, float] = {}
        self._billed = 0.0
        self._episodes: dict[str, list[Paid]] = defaultdict(list)
        records = read_log(path)
        if (content := path.read_bytes()) and not content.endswith(b"\n"):
            raise UserError(f"The last line of {path} is damaged.")
        for number, record in enumerate(records, 1):
            try:
                self._take(record)
            except (LookupError, TypeError):
                raise UserError(f"Line {number} of {path} is damaged: it is no request or reply.") from None

    @property
    def spent(self) -> float | None:
        """Dollars that the API has billed, over all resumptions; `None` without prices."""
        return None if self.price(Tokens()) is None else self._billed

    @property
    def unbilled(self) -> float:
        """The most that the requests with no bill could cost, those in flight among them."""
        return sum(self._unbilled.values())

    def price(self, tokens: Tokens) -> float | None:
        return price_of(tokens, self._settings)

    def recall(self, place: Place) -> Paid | None:
        turns = self._episodes[place.episode]
        return turns[place.turn] if place.turn < len(turns) else None

    def note_request(self, place: Place, most: Tokens) -> int:
        """Gives the request's number."""
        number = len(self._asked)
        where = {"model": self._model, "task": place.task, "episode": place.episode, "turn": place.turn}
        self._write({"request": number, **where, **self._bill(most)})
        return number

    def note_rejection(self, request: int) -> None:
        self._write({"request": request, **self._bill(Tokens())})

    def note_reply(self, request: int, paid: Paid, tokens: Tokens | None) -> None:
        self._write({"request": request, **(self._bill(tokens) if tokens else {}), "reply": asdict(paid)})

    def close(self) -> None:
        """Empty a journal in which nothing was paid for."""
        if not self._unbilled and not any(self._episodes.values()):
            self._path.write_bytes(b"")

    def _bill(self, tokens: Tokens) -> Record:
        return {"tokens": asdict(tokens), "dollars": self.price(tokens)}

    def _write(self, record: Record) -> None:
        append_to_log(self._path, record)
        self._take(record)

    def _take(self, record: Record) -> None:
        number = record["request"]
        if "model" in record:
            if number != len(self._asked):
                raise LookupError(number)
            self._asked.append(record)
            self._unbilled[number] = self._dollars(record, record["model"])
            return
        asked = self._asked[number]
        if "tokens" in record:
            del self._unbilled[number]
            self._billed += self._dollars(record, asked["model"])
        if reply := record.get("reply"):
            paid = Paid(reply["body"], [ToolResult(**result) for result in reply["shown"]], reply["max_tokens"])
            self._episodes[asked["episode"]][asked["turn"] :] = [paid]

    def _dollars(self, record: Record, model: str) -> float:
        """Today's prices correct those that the same model had before."""
        today, then = self.price(Tokens(**record["tokens"])), record["dollars"]
        first, second = (today, then) if model == self._model else (then, today)
        return first if first is not None else second or 0.0
