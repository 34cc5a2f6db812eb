"""Make a table and a view readable by a client that supports few of Delta's reader features.

`enabled`: the table uses a feature that the client lacks. `switched_off`: it no longer does, but its protocol still
lists the feature. `mapped`: it has column mapping, and a column whose name needs that. `upstream`: a table behind
the view has such a feature. Which features the client has, and which table is behind the view, vary.
"""

import re
from dataclasses import replace

from delta_world.tasks.checks import require, require_content
from delta_world.tasks.engineer import Engineer, Steps
from delta_world.tasks.lakehouse import Draft, Lakehouse
from delta_world.tasks.operation import Causes, Operation, Problem, facts_of
from delta_world.tasks.script import Script
from delta_world.tasks.unchanged import MayChange
from delta_world.workspace.final_state import FinalState
from delta_world.workspace.fixture import CATALOG, FEATURE, Column

_REQUESTS = (
    "Ticket: the partner's connector has to read {table} and the view {view}, and fails with a protocol error.",
    "hey, the old BI tool chokes on something. it only reads {table} and {view}. we can't upgrade it, can you fix it?",
    "[ALERT] export_failed: unsupported Delta protocol. client=legacy_reader inputs={table}; {view}.",
    "Our reporting engine is pinned to an old Delta library. Make {table} and the view {view} readable for it.",
    "Subject: vendor access\nThe vendor's client must query {table} and {view}, but says that it is too old. Kindly "
    "solve this on our side.",
    "Could you get the legacy dashboard going again? Its Delta reader is ancient, and it needs {table} and {view}.",
    "So the nightly extract used to work, and then somebody modernised something, and now its client refuses to "
    "start. All it ever touches is {table} and the view {view}. An upgrade is months away.",
    "Severity 2. Summary: old client cannot read. Its inputs: {table} and {view}. Wanted: both readable by it.",
    "Morning! The auditors brought their own, rather dated, Delta client. Mind making {table} and {view} work for it?",
    "We are contractually bound to serve {table} and {view} to an outdated client, which rejects what we have today.",
    "pls make {table} and {view} open in the old client, it says unsupported table",
    "Change request: restore compatibility with the legacy client. The objects concerned are {table} and {view}.",
)
_RULES = (
    "Of Delta's reader features the client supports only {features}; writer features do not matter to it. It must be "
    "able to open the latest version of every table that it reads, directly or through views. Fix those in place, "
    "and take away no feature that is not in its way. If a column's name is an obstacle, put underscores for spaces.",
    "The client refuses any table whose current protocol asks readers for a feature other than {features}, also "
    "behind a view. Change the tables themselves, and only as far as it needs: all other features and tables stay. "
    "You may rename a column only if you must, by turning its spaces into underscores.",
    "Reader features that it knows: {features}. It ignores those for writers, and needs only the newest version of "
    "each table, including those under views. No copies: the same tables must work, and keep each feature that does "
    "it no harm. Where a column name blocks you, swap its spaces for underscores.",
)
_MAPPING = "columnMapping"
_SWITCHES = {
    "deletionVectors": ("delta.enableDeletionVectors", "true", "false"),
    "typeWidening": ("delta.enableTypeWidening", "true", "false"),
    "v2Checkpoint": ("delta.checkpointPolicy", "v2", "classic"),
    _MAPPING: ("delta.columnMapping.mode", "name", "none"),
}
"""By reader feature: its property, and the values for on and off."""


def plant(lake: Lakehouse, causes: Causes) -> Problem:
    draw = lake.hidden
    supported, enabled, switched_off = lake.draw.shuffled(feature for feature in _SWITCHES if feature != _MAPPING)
    planted = {"enabled": enabled, "switched_off": switched_off, "mapped": _MAPPING}
    in_facts = [feature for cause, feature in planted.items() if cause in causes]
    if "mapped" in causes:
        role = draw.choice(["team_code", "cost_centre", "source_system", "test_group"])
        lake.fact_columns[role] = Column(role.replace("_", " "), "STRING")
    facts = lake.facts(nightly=1, properties=_on(supported, *in_facts))
    _delete_one(lake, facts)
    if "switched_off" in causes:
        key, _, off = _SWITCHES[switched_off]
        facts.alter({key: off}, job="compat_fix")
    facts.append(lake.new_facts(4, lake.days[-1]), job=f"load_{lake.domain.facts.plural}")

    role, lacking = draw.choice(["party", "item"]), draw.choice(list(planted.values()))
    make_behind, make_apart = (lake.parties, lake.items) if role == "party" else (lake.items, lake.parties)
    in_behind = [lacking] * ("upstream" in causes)
    behind = make_behind(properties=_on(*in_behind, *[supported] * draw.integer(0, 1)))
    _delete_one(lake, behind)
    make_apart(properties=_on(lacking))
    view = _views(lake, facts, behind, role)
    obstacles = [(table, features) for table, features in ((facts, in_facts), (behind, in_behind)) if features]

    def verify(state: FinalState, answer: str | None) -> str:
        for table, features in obstacles:
            left = [feature for feature in features if FEATURE + feature in facts_of(state, table).properties]
            require(not left, f"The protocol of {table} still asks readers for {', '.join(left)}.")
        if "mapped" in causes:
            found = facts_of(state, facts)
            columns = [replace(column, name=column.name.replace(" ", "_")) for column in facts.columns.values()]
            require(list(found.definitions) == columns, f"The columns of {facts} are not the same, spaces aside.")
            require_content(state, facts.name, found, columns, facts.tuples(facts.rows), "At the end")
        return "The client can read every table that it needs, and the other features are kept."

    may_change = {}
    for table, features in obstacles:
        renames = table is facts and "mapped" in causes
        properties = (*_on(*features), *(FEATURE + feature for feature in features))
        may_change[table.name] = MayChange(rows=renames, columns=renames, properties=properties)
    known = " and ".join(lake.draw.shuffled([supported, lake.draw.choice(["timestampNtz", "vacuumProtocolCheck"])]))
    stated = {"table": lake.mention(facts), "view": view, "features": known}
    return Problem(stated, may_change, verify, [(facts, facts.rows)])


def _on(*features: str) -> dict[str, str]:
    return {key: value for key, value, _ in map(_SWITCHES.__getitem__, features)}


def _delete_one(lake: Lakehouse, table: Draft) -> None:
    """So that deletion vectors, where they are on, mark a row."""
    key = lake.hidden.choice(table.rows)["key"]
    table.delete(lambda row: row["key"] == key, f"{table['key']} = {key}", job="remove_test_data")


def _views(lake: Lakehouse, facts: Draft, behind: Draft, role: str) -> str:
    """The client's view, which reaches `behind` directly or through another view."""
    key, group = behind["key"], behind["tier" if role == "party" else "category"]
    name = lake.name("core", lake.draw.choice(["segments", "group_lookup", "classes"]))
    lookup = lake.view("lookup", name, f"SELECT {key}, {group} FROM {behind}")
    source = lake.hidden.choice([lookup, behind.name])
    query = f"SELECT f.{facts['key']}, f.{facts['amount']}, d.{group} FROM {facts} f LEFT JOIN {source} d USING ({key})"
    name = lake.draw.choice(["{}_export", "shared_{}", "{}_extract"]).format(lake.domain.facts.plural)
    return lake.view("view", lake.name("reports", name), query)


def solve(engineer: Engineer) -> Script:
    views = [own.name for own in (yield from engineer.tables()) if own.is_view]
    read = [(yield from engineer.find(engineer.stated["table"])), engineer.stated["view"]]
    for name in read:
        if name in views:
            sources = re.findall(r"\b(?:FROM|JOIN) (?:\w+\.)?(\w+\.\w+)", (yield from engineer.definition(name)))
            read += [source for own in sources if (source := f"{CATALOG}.{own}") not in read]
    from_detail = engineer.draw.integer(0, 1)
    for table in (name for name in read if name not in views):
        if from_detail:
            listed = yield from engineer.value(f"SELECT tableFeatures FROM (DESCRIBE DETAIL {table})")
        else:
            listed = " ".join(key for key in (yield from engineer.properties(table)) if key.startswith(FEATURE))
        for feature in re.findall(r"\w+", listed):
            if feature in _SWITCHES and feature not in engineer.stated["features"]:
                yield from _drop(engineer, table, feature)
    yield from engineer.submit()


def _drop(engineer: Engineer, table: str, feature: str) -> Steps[None]:
    drop = f"ALTER TABLE {table} DROP FEATURE {feature}"
    if (yield from engineer.attempt(drop)):
        for name in (yield from engineer.describe(table)).types:
            if " " in name:
                yield from engineer.run(f"ALTER TABLE {table} RENAME COLUMN `{name}` TO {name.replace(' ', '_')}")
        yield from engineer.run(drop)


FAMILY = Operation(
    name="old_client",
    title="Make tables readable by an old client",
    causes={"enabled": 1, "switched_off": 1, "mapped": 1, "upstream": 2},
    combinations=[("enabled", "upstream"), ("switched_off", "mapped")],
    unseen_combinations=[("mapped", "upstream"), ("enabled", "switched_off", "upstream")],
    requests=_REQUESTS,
    rules=_RULES,
    habits={
        "protocol": r"(?i)\bDESC(RIBE)?\s+DETAIL\b|\bSHOW\s+TBLPROPERTIES\b|\.detail\(",
        "drop_feature": r"(?i)\bDROP\s+FEATURE\b|dropFeatureSupport",
    },
    plant=plant,
    solve=solve,
).family()
