"""A small, healthy lakehouse of one business, for a family to plant a fault in.

Every business has the same core: a fact table (orders, visits, trips), the parties that its rows belong to
(customers, patients, riders), the items that they are for, and a daily summary. A family makes the tables that it
needs, and `fixture` adds the rest.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from typing import Any, Literal

from delta_world.tasks.draw import Draw
from delta_world.tasks.lakehouse import values
from delta_world.tasks.lakehouse.domains import DOMAINS, ROLES, Entity, invented, of_split
from delta_world.tasks.lakehouse.tables import Draft, Values
from delta_world.workspace.fixture import CATALOG, Column, Fixture, View

__all__ = ["Draft", "Lakehouse", "Values"]

Layer = Literal["raw", "core", "reports"]
_LAYOUTS = (("_bronze", "_silver", "_gold"), ("_raw", "_core", "_marts"), ("_landing", "", "_reports"), ("_in", "", ""))
_PREFIXES = (("", ""), ("", ""), ("fct_", "dim_"), ("fact_", "dim_"))
_MOST_OBJECTS = 12
UNRELATED = ", kept by another team"
"""How the comment ends of a table that no task is about."""


class Lakehouse:
    def __init__(self, draw: Draw, hard: bool) -> None:
        self.hard = hard
        self.draw = draw.branch("stated")
        """For what the prompt states. Use it in the same way whatever the cause, or the prompt gives that away."""
        self.hidden = draw.branch("hidden")
        """For what depends on the cause."""
        self._seed, own = draw, draw.branch("lakehouse")
        self.domain, names = own.choice(of_split(DOMAINS, hard)), draw.branch("names")
        if not hard and names.integer(0, 1) == 0:
            self.domain = invented(names)
        stem, layout = own.choice(self.domain.schemas), own.choice(_LAYOUTS)
        self._schemas = dict(zip(("raw", "core", "reports"), (stem + suffix for suffix in layout), strict=True))
        self._fact_prefix, self._dimension_prefix = own.choice(_PREFIXES)
        first = date(2024, 3, 1) + timedelta(days=own.integer(0, 560))
        self.days = [first + timedelta(days=n) for n in range(own.integer(5, 7))]
        """The business dates that the fact table covers."""
        self.now = datetime.combine(self.days[-1] + timedelta(days=1), time(6))
        """The time of the latest commit. Set it to let days pass."""
        self.tables: dict[str, Draft] = {}
        self.views: dict[str, View] = {}
        """Both are by the handle that they were made with."""
        self._fillers: dict[str, values.Filler] = {**values.COMMON, **self.domain.extra}
        self._last_key = own.integer(1000, 8000)
        self._data = draw.branch("data")
        self.party_rows = [self.party(key) for key in sorted(own.sample(range(100, 400), 30 if hard else 16))]
        self.item_rows = [self._item(key) for key in sorted(own.sample(range(10, 99), 8))]
        self.fact_rows = [row for day in self.days for row in self.new_facts(own.integer(7, 10) * (1 + hard), day)]
        """What the three core tables hold, unless a family gives them other rows. They are alike for all causes."""
        self.fact_columns = self._fact_columns(own)

    # Rows.

    def new_facts(self, count: int, day: date | None = None, **fixed: Any) -> list[Values]:
        """Rows with new keys, and with a value for every column that a fact table could have."""
        draw, domain, rows = self._data, self.domain, []
        for _ in range(count):
            self._last_key += draw.integer(1, 3)
            own = day or draw.choice(self.days)
            row = {"key": self._last_key, "day": own, "time": values.moment(draw, own), "amount": values.money(draw)}
            row |= {"party": draw.choice(self.party_rows)["key"], "item": draw.choice(self.item_rows)["key"]}
            row |= {"region": draw.choice(domain.regions), "status": draw.choice(domain.statuses)}
            rows.append(self._filled(own) | row | {"quantity": draw.integer(1, 9)} | fixed)
        return rows

    def party(self, key: int) -> Values:
        draw, handle = self._data, f"{values.two_words(self._data)}-{key}"
        row = {"key": key, "handle": handle, "email": f"{handle}@example.com", "tier": draw.choice(self.domain.tiers)}
        joined = self.days[0] - timedelta(days=draw.integer(40, 900))
        return self._filled(joined) | row | {"region": draw.choice(self.domain.regions), "joined": joined}

    def summary(self, facts: Iterable[Values]) -> list[Values]:
        """The daily summary's rows for these facts."""
        groups = defaultdict(list)
        for row in facts:
            groups[row["day"], row["region"]].append(row["amount"])
        return [
            {"day": day, "region": region, "count": len(own), "total": sum(filter(None, own)) if any(own) else None}
            for (day, region), own in groups.items()
        ]

    # Tables.

    def name(self, layer: Layer, table: str) -> str:
        return f"{CATALOG}.{self._schemas[layer]}.{table}"

    def column(self, role: str, name: str, noun: str = "") -> Column:
        kind, *comments = ROLES[role]
        return Column(name, kind, self._seed.branch(f"comment {role}").choice(comments).format(noun))

    def filler_columns(self, count: int, seed: str = "") -> dict[str, Column]:
        """Columns that no task is about, up to 35. Every row made here has values for them."""
        return self._as_columns(self._seed.branch(f"fillers {seed}").sample(values.COMMON, count))

    def draft(self, handle: str, name: str, comment: str, columns: Mapping[str, Column], **layout: Any) -> Draft:
        """A table with no commit yet. `layout` is `properties`, `partitioned_by` or `clustered_by`."""
        self.tables[handle] = Draft(name, comment, dict(columns), self.tick, **layout)
        return self.tables[handle]

    def table(
        self, handle: str, name: str, comment: str, columns: Mapping[str, Column], rows: Iterable[Values], **layout: Any
    ) -> Draft:
        """A table that was created with these rows some weeks ago."""
        table = self.draft(handle, name, comment, columns, **layout)
        table.commit("create", rows, time=values.moment(self._data, self.days[0] - timedelta(days=30)), job="setup")
        return table

    def view(self, handle: str, name: str, query: str) -> str:
        self.views[handle] = View(name, query)
        return name

    def facts(self, rows: Sequence[Values] | None = None, *, nightly: int = 2, **layout: Any) -> Draft:
        """The fact table, with `fact_columns`. The last `nightly` days came in a commit each, the morning after."""
        entity, rows = self.domain.facts, self.fact_rows if rows is None else rows
        name, comment = self.name("core", self._fact_prefix + entity.plural), f"Cleaned {entity.plural}, one row each"
        table, days = self.draft("facts", name, comment, self.fact_columns, **layout), self.days[-nightly - 1 :]
        first = [row for row in rows if row["day"] not in days[1:]]
        table.commit("create", first, time=self.night_after(days[0]), job="initial_load")
        for day in days[1:]:
            own = [row for row in rows if row["day"] == day]
            table.append(own, time=self.night_after(day), job=f"load_{entity.plural}")
        return table

    def parties(self, rows: Iterable[Values] | None = None, **layout: Any) -> Draft:
        more = {"region": self.column("region", f"home_{self.domain.facts.columns['region']}")}
        more["joined"] = self.column(
            "joined", self._seed.branch("joined").choice(["joined_on", "since", "signup_date"])
        )
        return self._dimension("parties", self.domain.parties, more, self.party_rows if rows is None else rows, layout)

    def items(self, rows: Iterable[Values] | None = None, **layout: Any) -> Draft:
        return self._dimension("items", self.domain.items, {}, self.item_rows if rows is None else rows, layout)

    def daily(self, rows: Iterable[Values], **layout: Any) -> Draft:
        """The summary by day and region, with rows from `summary`."""
        entity, draw = self.domain.facts, self._seed.branch("daily")
        columns = {role: self.column(role, entity.columns[role]) for role in ("day", "region")}
        columns["count"] = self.column("count", draw.choice([f"num_{entity.plural}", "row_count", "volume"]))
        columns["total"] = self.column("total", draw.choice(["total_eur", "turnover", "gross_value"]))
        columns |= self._as_columns([draw.choice(["remark", "review_state", "audited_on"])])
        name = self.name("reports", draw.choice(["daily_{}", "{}_by_day", "{}_summary"]).format(entity.plural))
        table = self.draft("daily", name, f"Daily totals of {entity.plural}, by area", columns, **layout)
        table.commit("create", rows, time=self.night_after(self.days[-1]) + timedelta(hours=2), job="build_reports")
        return table

    def mention(self, table: Draft) -> str:
        """How a prompt refers to a table: by name, or one time in three by its comment, up to the first comma."""
        if self._seed.branch(f"mention {table}").integer(0, 2):
            return table.name
        return f"the table of {table.comment[0].lower()}{table.comment[1:].partition(',')[0]}"

    # Time.

    def tick(self) -> datetime:
        self.now += timedelta(minutes=self.hidden.integer(20, 200))
        return self.now

    def night_after(self, day: date) -> datetime:
        return values.moment(self._seed.branch(f"night {day}"), day + timedelta(days=1), 1, 3)

    def fixture(self) -> Fixture:
        """What the family made, and around it the rest of the core, perhaps a view, and unrelated tables."""
        draw = self._seed.branch("rest")
        facts = self.tables.get("facts") or self.facts()
        if "parties" not in self.tables:
            self.parties()
        if self._wants("items", draw):
            self.items()
        if self._wants("daily", draw) and {"day", "region", "amount"} <= facts.columns.keys():
            self.daily(self.summary(self.fact_rows))
        if self._wants("areas", draw):
            parties = self.tables["parties"]
            query = f"SELECT {parties['region']}, count(*) AS members FROM {parties} GROUP BY {parties['region']}"
            self.view("areas", self.name("reports", f"{self.domain.parties.plural}_per_area"), query)
        for name in draw.sample(self.domain.others, draw.integer(2, 3)):
            if len(self.tables) + len(self.views) < _MOST_OBJECTS:
                self._unrelated(name, draw)
        return Fixture(tuple(table.table() for table in self.tables.values()), tuple(self.views.values()))

    def _wants(self, handle: str, draw: Draw) -> bool:
        made = [*self.tables, *self.views]
        return bool(draw.integer(0, 2)) and handle not in made and len(made) < _MOST_OBJECTS - 1

    def _unrelated(self, name: str, draw: Draw) -> None:
        columns = {"key": Column("id", "BIGINT")} | self.filler_columns(draw.choice([4, 6, 9, 20, 35]), name)
        rows = [self._filled(self.days[0]) | {"key": key} for key in range(1, draw.integer(4, 9))]
        comment = name.replace("_", " ").capitalize() + UNRELATED
        self.table(name, self.name(draw.choice(["raw", "core", "reports"]), name), comment, columns, rows)

    def _dimension(
        self, handle: str, entity: Entity, more: dict[str, Column], rows: Iterable[Values], layout: dict[str, Any]
    ) -> Draft:
        columns = {role: self.column(role, name, entity.noun) for role, name in entity.columns.items()} | more
        columns |= self.filler_columns(self._seed.branch(handle).integer(1, 3), handle)
        name = self.name("core", self._dimension_prefix + entity.plural)
        return self.table(handle, name, f"Current {entity.plural}, one row each", columns, rows, **layout)

    def _fact_columns(self, draw: Draw) -> dict[str, Column]:
        domain = self.domain
        columns = {role: self.column(role, name, domain.facts.noun) for role, name in domain.facts.columns.items()}
        for role, entity in (("party", domain.parties), ("item", domain.items)):
            columns[role] = self.column(role, entity.columns["key"], entity.noun)
        columns |= self._as_columns(draw.sample(domain.extra, draw.integer(1, 3)))
        columns |= self.filler_columns(draw.choice([0, 0, 1, 2, 8]), "facts")
        key = columns.pop("key")
        return {"key": key} | dict(draw.shuffled(columns.items()))

    def _as_columns(self, names: Iterable[str]) -> dict[str, Column]:
        fillers = ((name, self._fillers[name]) for name in names)
        return {name: Column(name, filler if isinstance(filler, str) else "STRING") for name, filler in fillers}

    def _item(self, key: int) -> Values:
        draw = self._data
        row = {"key": key, "title": values.two_words(draw), "category": draw.choice(self.domain.categories)}
        return self._filled(self.days[0]) | row | {"price": values.money(draw, 5, 90)}

    def _filled(self, day: date) -> Values:
        return {name: values.fill(self._data, filler, day) for name, filler in self._fillers.items()}
