"""The outcome of one check."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from delta_world.core.errors import UserError

GIB = 2**30


@dataclass(frozen=True)
class Check:
    check: str
    status: Literal["ok", "warning", "failed"]
    detail: str

    @property
    def line(self) -> str:
        return f"check {self.check:<9} {self.status:<7} {self.detail}"


def refuse_failed(checks: Iterable[Check]) -> None:
    if failed := [f"The {check.check} check failed: {check.detail}." for check in checks if check.status == "failed"]:
        raise UserError(" ".join(failed))


def size(count: float) -> str:
    return f"{count / GIB:.1f} GiB" if count >= GIB else f"{count / 2**20:.0f} MiB"
