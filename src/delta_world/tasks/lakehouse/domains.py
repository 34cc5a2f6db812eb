"""The businesses of `domains.yaml` and `invented.yaml`, and the comments that tell a column's role in any of them."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any, TypeVar

import yaml

from delta_world.tasks.draw import Draw

T = TypeVar("T")

MONEY = "DECIMAL(12,2)"

ROLES = {
    "key": ("BIGINT", "Identifies the {}", "The {}'s own id"),
    "party": ("BIGINT", "The {} it belongs to", "Owning {}"),
    "item": ("BIGINT", "The {} it is for", "Chosen {}"),
    "day": ("DATE", "Business date", "Reporting day"),
    "time": ("TIMESTAMP", "When it happened, UTC", "Event time"),
    "region": ("STRING", "Reporting area", "Where it is counted"),
    "status": ("STRING", "Lifecycle state", "Current stage"),
    "amount": (MONEY, "Value in euros", "Money, EUR"),
    "quantity": ("INT", "How many units", "Unit count"),
    "handle": ("STRING", "Public name, personal data", "Personal data: sign-in name"),
    "email": ("STRING", "Contact address, personal data", "Personal data: where we write to"),
    "tier": ("STRING", "Service class", "Account class"),
    "joined": ("DATE", "First seen", "Sign-up day"),
    "title": ("STRING", "Catalogue name", "Shown in reports"),
    "category": ("STRING", "Catalogue group", "Grouping for reports"),
    "price": (MONEY, "Standard price in euros", "Price before discounts"),
    "count": ("BIGINT", "Number of rows counted", "Row count"),
    "total": ("DECIMAL(22,2)", "Sum in euros", "Summed value, EUR"),
}
"""A type, and then the ways to comment on it."""

_ROLE_OF_COMMENT = [
    (re.compile(re.escape(comment).replace(r"\{\}", ".+")), role)
    for role, (_, *comments) in ROLES.items()
    for comment in comments
]


def role_of(comment: str) -> str | None:
    return next((role for pattern, role in _ROLE_OF_COMMENT if pattern.fullmatch(comment)), None)


def of_split(options: Sequence[T], hard: bool) -> list[T]:
    """Every third is for `test-ood-hard` alone, and the others are for the other splits."""
    return [option for index, option in enumerate(options) if (index % 3 == 2) == hard]


@dataclass(frozen=True)
class Entity:
    plural: str
    """Also its table's name."""
    noun: str
    columns: Mapping[str, str]
    """Names by role."""


@dataclass(frozen=True)
class Domain:
    name: str
    schemas: Sequence[str]
    facts: Entity
    parties: Entity
    items: Entity
    regions: Sequence[str]
    statuses: Sequence[str]
    tiers: Sequence[str]
    categories: Sequence[str]
    extra: Mapping[str, str | list[str]]
    others: Sequence[str]

    @property
    def names(self) -> tuple[str, ...]:
        """What its schemas, core tables and their columns are named after. A plural goes with its noun if it can."""
        names = [*self.schemas, *self.extra]
        for own in (self.facts, self.parties, self.items):
            names += [own.noun, own.noun if own.plural == f"{own.noun}s" else own.plural, *own.columns.values()]
        return tuple(dict.fromkeys(filter(str.isidentifier, names)))


def _domain(name: str, about: dict[str, Any]) -> Domain:
    roles = {
        "facts": "key day time region status amount quantity",
        "parties": "key handle email tier",
        "items": "key title category price",
    }
    for entity, own in roles.items():
        plural, noun, *columns = about[entity]
        about[entity] = Entity(plural, noun, dict(zip(own.split(), columns, strict=True)))
    return Domain(name, **about)


def _read(name: str) -> Any:
    return yaml.safe_load(files(__package__).joinpath(name).read_bytes())


DOMAINS = [_domain(*item) for item in _read("domains.yaml").items()]
INVENTED = _read("invented.yaml")


def invented(draw: Draw) -> Domain:
    words = {pool: draw.shuffled(own.split()) for pool, own in INVENTED["words"].items()}
    form = json.dumps(INVENTED["business"])
    filled = re.sub(r"\{([a-z]+)(\d*)\}", lambda field: words[field[1]][int(field[2] or 1) - 1], form)
    return _domain("invented", json.loads(filled))
