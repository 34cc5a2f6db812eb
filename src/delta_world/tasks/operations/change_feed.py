"""Bring a copy up to date with its source. It keeps deleted rows, and has rows and a column of its own.

updates: a key changed several times. deletes: rows came and went, or went and came back. gap: the change data feed
was off for a while. bookmark: the recorded version is ahead of what was applied. new_column: the source gained one.
"""

from dataclasses import replace

from delta_world.tasks.draw import Draw
from delta_world.tasks.engineer import Described, Engineer, Logged, Steps
from delta_world.tasks.lakehouse import Draft, Lakehouse, Values
from delta_world.tasks.operation import Causes, Operation, Problem, require_rows
from delta_world.tasks.script import Script
from delta_world.tasks.unchanged import MayChange
from delta_world.workspace.final_state import FinalState
from delta_world.workspace.fixture import Column

_REQUESTS = (
    "Ticket: {copy} has fallen behind its source, {source}. Please bring it up to date.",
    "hey, the sync from {source} into {copy} died a while ago. can you catch it up by hand?",
    "[ALERT] replication_lag: source={source} copy={copy}. Runbook action: apply what is outstanding.",
    "People who read {copy} see details that were changed long ago in {source}. Get the copy current again.",
    "The job that kept {copy} in step with {source} has been retired, and its successor is late. Do one sync for us.",
    "Could you refresh {copy}? It follows {source}, or should, and a mailing goes out from it this afternoon.",
    "Not sure when it stopped, or what people have done upstream since, but {copy} no longer agrees with {source}. "
    "It needs to.",
    "Severity 3. Summary: stale replica. Source: {source}. Replica: {copy}. Wanted: replica caught up.",
    "Good morning, our team relies on {copy}, and it seems to lag {source}. Would you kindly synchronise it? Thanks.",
    "The weekly reconciliation found that {copy} is missing changes made to {source}. Close the difference.",
    "pls sync {copy} from {source}, it's stale",
    "Handover note: did not get to {copy}. It still has to catch up with {source}.",
)
_RULES = (
    "The copy needs all the source's columns, and one row for each key that the source has ever held, however briefly, "
    "with the last values it had there. {flag} is true if the key is gone now, else false. Keep the copy's own rows "
    "and its own column (NULL in new rows). Set its version in {bookmarks} to the source's latest.",
    "Every key that was ever in the source, even for one version, has one row in the copy, with its last values in "
    "all of the source's columns, and {flag} true or false for whether it is now deleted. Rows and values that were "
    "only ever in the copy stay; new rows get NULL in its own column. The copy's entry in {bookmarks} must end at the "
    "source's latest version.",
    "Nothing is removed from the copy: a key that has left the source, even one that came and went between syncs, has "
    "a row with its last values and {flag} = true. Current keys have their current values and false. No source column "
    "may be missing. Hand-added rows and the hand-filled column (NULL for newcomers) survive. Record the source's "
    "latest version for this copy in {bookmarks}.",
)
_FEED = "delta.enableChangeDataFeed"
_NEW_COLUMNS = (Column("credit_limit", "INT"), Column("referral_no", "BIGINT"), Column("trust_level", "INT"))


class _Source:
    """Writes the source's history. Each story takes keys that no other has."""

    def __init__(self, lake: Lakehouse, draw: Draw) -> None:
        self.lake, self.draw, self.table = lake, draw, lake.parties(properties={_FEED: "true"})
        self.keys = draw.shuffled(row["key"] for row in self.table.rows)
        self._last_key = 400

    def add(self) -> int:
        self._last_key += self.draw.integer(1, 9)
        self.table.append([self.lake.party(self._last_key)], job="sign_ups")
        return self._last_key

    def change(self, role: str, *keys: int) -> None:
        options = self.lake.domain.tiers if role == "tier" else self.lake.domain.regions

        def following(row: Values) -> Values:
            return {role: options[options.index(row[role]) - 1]}

        self.table.update(lambda row: row["key"] in keys, following, self._among(keys), job="profile_edits")

    def remove(self, *keys: int) -> None:
        self.table.delete(lambda row: row["key"] in keys, self._among(keys), job="closures")

    def come_and_go(self) -> None:
        """Deletes whose last values are neither in the copy nor in the source's latest version."""
        brief, old = self.add(), self.keys.pop()
        self.change("tier", old, self.keys.pop())
        self.remove(brief, old)

    def copied(self, flag: str) -> dict[int, Values]:
        """What a copy holds of it, by key."""
        live = {row["key"] for row in self.table.rows}
        return {row["key"]: row | {flag: row["key"] not in live} for rows in self.table.versions for row in rows}

    def _among(self, keys: tuple[int, ...]) -> str:
        return f"{self.table['key']} IN ({', '.join(map(str, keys))})"


def plant(lake: Lakehouse, causes: Causes) -> Problem:
    flag = lake.draw.choice(["is_deleted", "is_removed", "gone_upstream"])
    note, team = lake.draw.choice(["team_note", "follow_up"]), lake.draw.choice(["marketing", "support", "finance"])
    draw, plural = lake.hidden.branch(" ".join(causes)), lake.domain.parties.plural
    story = _Source(lake, draw)
    source, keys = story.table, story.keys

    own_rows = [lake.party(key) | {flag: False} for key in draw.sample(range(900, 999), 2)]
    notes = {row["key"]: draw.choice(["call back", "no mail", "key account"]) for row in source.rows + own_rows}

    def rows() -> list[Values]:
        return [row | {note: notes.get(row["key"])} for row in [*story.copied(flag).values(), *own_rows]]

    columns = source.columns | {flag: Column(flag, "BOOLEAN", "Whether the source has deleted it")}
    columns[note] = Column(note, "STRING", f"Filled in by {team}, not copied")
    comment = f"Copied {plural} for {team}, with a few rows that were added by hand"
    copy = lake.table("copy", lake.name("reports", f"{team}_{plural}"), comment, columns, rows())
    bookmarks = _bookmarks(lake, copy, source, team)

    def recorded() -> list[Values]:
        return [row | {"version": source.version} if row["reader"] == copy.name else row for row in bookmarks.rows]

    def record(job: str) -> None:
        bookmarks.commit("update", recorded(), predicate=f"reader = '{copy}'", job=job)

    returning = keys.pop()
    story.remove(returning, keys.pop())
    for _ in range(draw.integer(0, 3)):
        story.change(draw.choice(["tier", "region"]), draw.choice(keys))
    copy.merge(rows(), job="sync_copy")
    record("sync_copy")

    if "bookmark" in causes:
        story.come_and_go()
        record(draw.choice(["sync_copy", "unblock_sync"]))
    story.change("region", busy := keys.pop())
    if "updates" in causes:
        story.change("tier", busy, newcomer := story.add(), keys.pop())
        story.change("region", busy, newcomer)
    if "deletes" in causes:
        story.remove(back := keys.pop())
        story.come_and_go()
        source.append([lake.party(returning), lake.party(back)], job="reopenings")
    if "gap" in causes:
        source.alter({_FEED: "false"}, job="maintenance")
        story.come_and_go()
        source.alter({_FEED: "true"}, job="maintenance")
    if "new_column" in causes:
        source.alter(columns={"new": draw.choice(_NEW_COLUMNS)}, job="migration")
        region = draw.choice(source.rows)["region"]
        where = f"{source['region']} = '{region}'"
        source.update(lambda r: r["region"] == region, lambda _: {"new": draw.integer(1, 90)}, where, job="migration")
    story.add()

    def verify(state: FinalState, answer: str | None) -> str:
        require_rows(state, replace(copy, columns=copy.columns | source.columns), rows())
        require_rows(state, bookmarks, recorded())
        return f"{copy} has reached version {source.version} of {source}, and has kept what is its own."

    stated = {"copy": lake.mention(copy), "source": source.name, "flag": flag, "bookmarks": bookmarks.name}
    may = {copy.name: MayChange(rows=True, columns="new_column" in causes), bookmarks.name: MayChange(rows=True)}
    return Problem(stated, may, verify, [(copy, rows()), (bookmarks, recorded())])


def _bookmarks(lake: Lakehouse, copy: Draft, source: Draft, team: str) -> Draft:
    version = lake.draw.choice(["last_version", "source_version", "applied_version"])
    columns = {name: Column(name, "STRING") for name in ("reader", "source")}
    columns["version"] = Column(version, "BIGINT", "The source's last version that the reader has applied")
    columns |= {name: Column(name, "STRING") for name in ("team", "schedule")}
    readers = lake.draw.shuffled([(copy.name, team), ("search_index", "platform"), ("partner_export", "legal")])
    rows = [{"reader": r, "source": source.name, "version": 0, "team": t, "schedule": "daily"} for r, t in readers]
    name = lake.name("core", lake.draw.choice(["sync_state", "sync_bookmarks", "replication_log"]))
    return lake.table("bookmarks", name, "How far each reader has got in its source", columns, rows)


def solve(engineer: Engineer) -> Script:
    flag = engineer.stated["flag"]
    copy = yield from engineer.describe(engineer.stated["copy"])
    source = yield from engineer.describe(engineer.stated["source"])
    bookmarks = yield from engineer.describe(engineer.stated["bookmarks"])
    version, entry = list(bookmarks.types)[2], f"reader = '{copy}'"
    recorded = int((yield from engineer.value(f"SELECT {version} FROM {bookmarks} WHERE {entry}")))
    history = yield from engineer.history(source)
    key, shared = source["key"], [column for column in source.types if column in copy.types]
    reached = yield from _reached(engineer, copy, source, ", ".join(shared), recorded)
    for column in source.types:
        if column not in shared:
            yield from engineer.run(f"ALTER TABLE {copy} ADD COLUMN {column} {source.types[column].upper()}")

    feed = f"table_changes('{source}', {reached + 1})"
    if (yield from engineer.attempt(f"SELECT _change_type, count(*) FROM {feed} GROUP BY _change_type")):
        changes = _snapshots(source, shared, history[reached + 1 :], flag)
    else:
        changes = (
            f"SELECT *, _change_type = 'delete' AS {flag} FROM {feed} WHERE _change_type != 'update_preimage'"
            f" QUALIFY row_number() OVER (PARTITION BY {key} ORDER BY _commit_version DESC) = 1"
        )
    columns = [*source.types, flag]
    yield from engineer.run(
        f"MERGE INTO {copy} t USING ({changes}) s ON t.{key} = s.{key}"
        f" WHEN MATCHED THEN UPDATE SET {', '.join(f'{column} = s.{column}' for column in columns if column != key)}"
        f" WHEN NOT MATCHED THEN INSERT ({', '.join(columns)}) VALUES (s.{', s.'.join(columns)})"
    )
    yield from engineer.run(f"UPDATE {bookmarks} SET {version} = {history[-1].version} WHERE {entry}")
    yield from engineer.submit()


def _reached(engineer: Engineer, copy: Described, source: Described, columns: str, recorded: int) -> Steps[int]:
    """A version whose changes the copy really has: the recorded one if it bears checking, or else the first."""
    lacking = f"SELECT {columns} FROM {source} VERSION AS OF {recorded} EXCEPT SELECT {columns} FROM {copy}"
    return recorded if (yield from engineer.value(f"SELECT count(*) AS lacking FROM ({lacking})")) == "0" else 0


def _snapshots(source: Described, shared: list[str], pending: list[Logged], flag: str) -> str:
    """Without the feed, a key's last values are in the latest version, or in the one before a delete."""
    latest = pending[-1].version
    widened = next((commit.version for commit in pending if commit.operation == "ADD COLUMNS"), 0)
    padding = "".join(f", NULL AS {column}" for column in source.types if column not in shared)
    versions = [latest, *(commit.version - 1 for commit in pending if commit.operation == "DELETE")]
    union = " UNION ALL ".join(
        f"SELECT *{padding * (version < widened)}, {version} AS seen FROM {source} VERSION AS OF {version}"
        for version in versions
    )
    return (
        f"SELECT *, seen < {latest} AS {flag} FROM ({union})"
        f" QUALIFY row_number() OVER (PARTITION BY {source['key']} ORDER BY seen DESC) = 1"
    )


FAMILY = Operation(
    name="change_feed",
    title="Bring a copy up to date with its source",
    causes={"updates": 1, "deletes": 1, "gap": 2, "bookmark": 2, "new_column": 2},
    combinations=[("updates", "gap"), ("deletes", "bookmark"), ("deletes", "new_column")],
    unseen_combinations=[("gap", "bookmark", "new_column"), ("updates", "bookmark", "new_column"), ("deletes", "gap")],
    requests=_REQUESTS,
    rules=_RULES,
    habits={"change_feed": r"(?i)\btable_changes\b|readChangeFeed", "time_travel": r"(?i)\bAS\s+OF\b|AsOf|@v\d"},
    plant=plant,
    solve=solve,
).family()
