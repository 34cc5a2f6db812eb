"""Mirror the latest extract of a price list, which covers only the areas that its manifest names.

partial: nothing more. null_key: part of the key is NULL in some rows. repeats: keys come in several revisions.
emptied: a covered area has no rows now. cents: the manifest gives another unit. truncated: rows were lost on the way,
so nothing may be changed.
"""

from collections import Counter
from datetime import date
from decimal import Decimal

from delta_world.tasks.draw import Draw
from delta_world.tasks.engineer import Engineer
from delta_world.tasks.lakehouse import Draft, Lakehouse, Values, values
from delta_world.tasks.lakehouse.domains import MONEY
from delta_world.tasks.operation import Causes, Operation, Problem, require_named, require_rows
from delta_world.tasks.script import Script
from delta_world.tasks.unchanged import MayChange
from delta_world.workspace.final_state import FinalState
from delta_world.workspace.fixture import Column

_REQUESTS = (
    "Ticket: a new extract has landed in {landing}. Please mirror it into {table}.",
    "hey, the loader for {table} is down. can you apply the latest extract from {landing} by hand?",
    "[ALERT] extract_not_applied: landing={landing} target={table}. Runbook action: mirror the latest extract.",
    "Sales say that {table} still shows old prices, though the newest extract is in {landing}. Sort that out.",
    "The pricing system sent its snapshot to {landing} last night, and nothing loaded it into {table}. Please do.",
    "Could you get {table} in line with the most recent extract in {landing}? Quotes go out at noon.",
    "The colleague who normally does this is away, and left no script. All I know is that extracts arrive in {landing} "
    "and the last one has to end up in {table}.",
    "Severity 3. Summary: snapshot waiting. From: {landing}. To: {table}. Wanted: latest extract mirrored.",
    "Dear data team, we have delivered our latest extract to {landing}. Kindly update {table} accordingly. Regards.",
    "Month-end checklist, item 7: sync {table} to the newest extract in {landing}.",
    "pls mirror newest extract from {landing} into {table}",
    "Change request: apply the outstanding snapshot. It is the last one in {landing}; the target is {table}.",
)
_RULES = (
    "Go by the manifest and the column comments. In the areas that the latest extract covers, the table must hold "
    "exactly its keys, once each, with its values; other areas stay. {own} is ours: keep it for keys that remain, NULL "
    "for new ones. If that extract's row counts differ from the manifest's, change nothing and submit only its id.",
    "A manifest describes each extract, and column comments say how to read both. For the areas covered, add, update "
    "and delete until the table has one row per key of the extract, and leave the rest alone. Surviving keys keep "
    "their {own}; new ones get NULL. Should the extract not have as many rows as its manifest says, touch nothing "
    "and answer with just the extract's id.",
    "Only areas that the manifest lists for this extract may change, and there the extract is the whole truth, one row "
    "to a key (mind the column comments). Do not lose {own} on keys that stay; it is NULL on new keys. An extract "
    "whose rows do not add up to the manifest's counts must not be applied at all: then give its id, and no other, as "
    "your answer.",
)


def plant(lake: Lakehouse, causes: Causes) -> Problem:
    own = lake.draw.choice(["approved_by", "checked_by", "owner_desk"])
    draw, domain = lake.hidden.branch(" ".join(causes)), lake.domain
    covered = draw.sample(domain.regions, draw.integer(2, 3))
    tiers = [*domain.tiers, None] if "null_key" in causes else domain.tiers

    def offer(region: str, item: Values, tier: str | None) -> Values:
        key = {"region": region, "item": item["key"], "tier": tier}
        return key | {"price": values.money(draw, 5, 90), "quantity": draw.integer(1, 9), "revision": 1}

    before: list[Values] = []
    right: list[Values] = []
    for region in domain.regions:
        items = draw.shuffled(lake.item_rows)
        old = [offer(region, item, tier) for item in items[:3] for tier in tiers]
        old = [row | {own: draw.choice(["pricing", "sales", "legal"])} for row in old]
        before += old
        if region not in covered:
            right += old
        elif "emptied" not in causes or region != covered[0]:
            kept = draw.sample(old, len(old) - draw.integer(1, 2))
            right += [_repriced(draw, row) if n % 2 else row for n, row in enumerate(kept)]
            right += [offer(region, items[3], tier) for tier in tiers[-draw.integer(1, 3) :]]

    sent = [row | {"revision": draw.integer(2, 5)} for row in right if row["region"] in covered]
    if "repeats" in causes:
        # Of a new key, of a known one, and of any; and one row is there twice.
        repeated = [sent[-1], sent[0], *draw.sample(sent[1:-1], 2)]
        sent += [_repriced(draw, row) | {"revision": row["revision"] - 1} for row in repeated] + [sent[-1]]
    if "cents" in causes:
        sent = [row | {"price": row["price"] * 100} for row in sent]

    table, landing, manifest = _tables(lake, own, before)
    ids = [f"ext_{number}" for number in draw.sample(range(100, 999), 3)]

    def deliver(extract: str, day: date, areas: list[str], rows: list[Values], lost: int, unit: str = "euros") -> None:
        counts, about = Counter(row["region"] for row in rows), {"extract": extract, "day": day, "unit": unit}
        arrived = sorted(draw.shuffled(rows), key=lambda row: areas.index(row["region"]))[: len(rows) - lost]
        details = {"time": lake.night_after(day), "job": "receive_extract"}
        landing.append([row | about for row in arrived], **details)
        manifest.append([about | {"region": area, "count": counts[area]} for area in areas], **details)

    earlier = draw.sample(domain.regions, 2)
    earlier_rows = [row for row in before if row["region"] in earlier]
    deliver(ids[0], lake.days[0], earlier, earlier_rows, draw.choice([0, 3]))
    deliver(ids[1], lake.days[1], earlier, earlier_rows, 0)
    whole_area = sum(row["region"] == covered[-1] for row in sent)
    lost = draw.choice([2, 3, whole_area]) if "truncated" in causes else 0
    deliver(ids[2], lake.days[-1], covered, sent, lost, "cents" if "cents" in causes else "euros")

    def verify(state: FinalState, answer: str | None) -> str:
        if lost:
            require_named(answer, ids[2:], ids)
            return f"{ids[2]} is {lost} rows short, and nothing was changed."
        require_rows(state, table, right)
        return f"{table} mirrors {ids[2]} in the areas that it covers."

    stated = {"table": lake.mention(table), "landing": landing.name, "own": own}
    return Problem(stated, {} if lost else {table.name: MayChange(rows=True)}, verify, [(table, right)])


def _repriced(draw: Draw, row: Values) -> Values:
    return row | {"price": row["price"] + Decimal(draw.choice([-3, -1, 2, 4])), "quantity": draw.integer(1, 9)}


def _tables(lake: Lakehouse, own: str, rows: list[Values]) -> tuple[Draft, Draft, Draft]:
    draw, domain, noun = lake.draw, lake.domain, lake.domain.items.noun
    stem, area = draw.choice([f"{noun}_prices", f"{noun}_rates", "price_list"]), domain.facts.columns["region"]
    shared = {
        "region": Column(area, "STRING", "Key: the area"),
        "item": Column(domain.items.columns["key"], "BIGINT", f"Key: the {noun}"),
        "tier": Column(domain.parties.columns["tier"], "STRING", "Key: the class it is offered to, NULL for any"),
        "price": Column(draw.choice(["unit_price", "net_price"]), MONEY, "In euros"),
        "quantity": Column(draw.choice(["min_units", "max_units"]), "INT", "Limit of the offer"),
    }
    columns = shared | {own: Column(own, "STRING", "Entered here, not in extracts")}
    comment, partitions = f"Local prices of {domain.items.plural}, by area and class", draw.choice([(), ("region",)])
    table = lake.table("prices", lake.name("core", stem), comment, columns, rows, partitioned_by=partitions)

    extract = {"extract": Column(draw.choice(["extract_id", "snapshot_id"]), "STRING", "The extract's id")}
    columns = extract | shared | {"price": Column(table["price"], MONEY, "In the unit that the manifest gives")}
    columns["revision"] = Column(draw.choice(["revision", "row_version"]), "INT", "Of a key's rows, the highest counts")
    landing = lake.table("landing", lake.name("raw", f"{stem}_extracts"), "Price extracts, as received", columns, [])

    columns = extract | {
        "day": Column("taken_on", "DATE", "The day of the extract"),
        "region": Column(area, "STRING", "An area that it covers in full"),
        "count": Column("rows_sent", "INT", "For this area, repeats included"),
        "unit": Column("price_unit", "STRING", "Of its prices: euros or cents"),
    }
    name = lake.name("raw", draw.choice(["extract_manifest", "delivery_notes", "transfer_log"]))
    return table, landing, lake.table("manifest", name, "Manifest of the price extracts", columns, [])


def solve(engineer: Engineer) -> Script:
    manifest = next(own.name for own in (yield from engineer.tables()) if own.comment.startswith("Manifest"))
    table = yield from engineer.describe(engineer.stated["table"])
    landing = yield from engineer.describe(engineer.stated["landing"])
    extract, area, item, tier, price, quantity, revision = landing.types
    entries = yield from engineer.query(f"SELECT * FROM {manifest}")
    latest, *_, unit = max(entries, key=lambda entry: entry[1])
    promised = {entry[2]: int(entry[3]) for entry in entries if entry[0] == latest}

    rows, key = f"{landing} WHERE {extract} = '{latest}'", f"{area}, {item}, {tier}"
    profile = yield from engineer.query(
        f"SELECT {area}, count(*) AS num_rows, count(DISTINCT struct({item}, {tier})) AS num_keys,"
        f" count_if({tier} IS NULL) AS null_keys FROM {rows} GROUP BY {area}"
    )
    if {row[0]: int(row[1]) for row in profile} != {name: count for name, count in promised.items() if count}:
        yield from engineer.submit(latest)
        return

    source = f"SELECT {key}, {f'{price} / 100 AS ' * (unit == 'cents')}{price}, {quantity} FROM {rows}"
    if any(row[1] != row[2] for row in profile):
        source += f" QUALIFY row_number() OVER (PARTITION BY {key} ORDER BY {revision} DESC) = 1"
    equals = "<=>" if any(row[3] != "0" for row in profile) else "="
    areas, columns = ", ".join(map(repr, promised)), [area, item, tier, price, quantity]
    on = f"t.{area} = s.{area} AND t.{item} = s.{item} AND t.{tier} {equals} s.{tier}"
    if engineer.draw.integer(0, 2):
        yield from engineer.run(
            f"MERGE INTO {table} t USING ({source}) s ON {on}"
            f" WHEN MATCHED THEN UPDATE SET {price} = s.{price}, {quantity} = s.{quantity}"
            f" WHEN NOT MATCHED THEN INSERT ({', '.join(columns)}) VALUES (s.{', s.'.join(columns)})"
            f" WHEN NOT MATCHED BY SOURCE AND t.{area} IN ({areas}) THEN DELETE"
        )
    else:
        yield from engineer.run(
            f"INSERT INTO {table} REPLACE WHERE {area} IN ({areas})"
            f" SELECT s.*, t.{engineer.stated['own']} FROM ({source}) s LEFT JOIN {table} t ON {on}"
        )
    yield from engineer.submit()


FAMILY = Operation(
    name="mirror",
    title="Mirror a partial snapshot",
    causes={"partial": 1, "null_key": 1, "repeats": 1, "emptied": 2, "cents": 2, "truncated": 2},
    combinations=[("null_key", "repeats"), ("emptied", "cents"), ("repeats", "emptied")],
    unseen_combinations=[("null_key", "repeats", "cents"), ("null_key", "emptied"), ("repeats", "truncated")],
    requests=_REQUESTS,
    rules=_RULES,
    habits={"scoped_write": r"(?i)\bNOT\s+MATCHED\s+BY\s+SOURCE\b|NotMatchedBySource|\bREPLACE\s*WHERE\b"},
    plant=plant,
    solve=solve,
).family()
