"""Every name that varies between tasks.

Words of one pool are interchangeable: swapping them throughout an episode, whole word for whole word, gives another
valid episode. So no word is in two pools, is a SQL keyword or function, or occurs in fixed text. Any character that
is not a letter ends a word, which lets a name carry a fixed suffix such as `_staging`.
"""

_WORDS = {
    "schema": """sales finance ops retail logistics marketing billing treasury
                 payroll research legal growth supply wholesale commerce procurement""",
    "table": """orders invoices payments shipments refunds bookings tickets claims
                deliveries rentals purchases subscriptions transfers receipts parcels deposits""",
    "key": "item txn doc slip voucher docket ledger folio serial deal posting chit coupon bundle dossier memo",
    "label": "city town hub market office site origin destination harbor campus depot outlet venue station",
    "value": """oslo lima cairo delhi tokyo paris dublin lagos quito seoul
                madrid vienna nairobi sydney denver lisbon hanoi prague accra boston""",
    "measure": """amount price fee tax weight quantity units points
                  margin discount revenue profit credit surcharge rebate bonus""",
    "dimension": "shop aisle shelf lane gate dock sector district berth kiosk vendor carrier courier tenant",
    "job": "falcon heron otter badger lynx raven bison gecko marten osprey walrus puffin ibex jackal koala lemur",
}

NAME_POOLS: dict[str, tuple[str, ...]] = {pool: tuple(words.split()) for pool, words in _WORDS.items()}
"""`key`, `label`, `measure` and `dimension` name columns; `value` is what a `label` column holds."""
