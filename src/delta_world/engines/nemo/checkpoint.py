"""A list of what Megatron saved. Given a checkpoint that it cannot find, it starts from the untrained model instead."""

from dataclasses import dataclass
from pathlib import Path

from delta_world.core.errors import InfrastructureError, UserError
from delta_world.core.formats import read_record, write_record

_LIST = "nemo.json"


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    has_optimizer: bool
    """Megatron's optimizer has no state to save before its first step."""

    @property
    def paths(self) -> dict[str, str | None]:
        """Megatron keeps the optimizer's state with the weights. NeMo RL takes the second path only as a flag."""
        optimizer = str(self._weights.with_name("optimizer")) if self.has_optimizer else None
        return {"weights_path": str(self._weights), "optimizer_path": optimizer}

    def seal(self) -> None:
        if not (files := self._sizes()):
            raise InfrastructureError(f"The trainer saved nothing in {self.folder}. All its machines must share it.")
        write_record(self.folder / _LIST, {"has_optimizer": self.has_optimizer, "files": files})

    @classmethod
    def open(cls, folder: Path) -> "Checkpoint":
        if not (folder / _LIST).is_file():
            raise UserError(f"There is no checkpoint of the nemo engine in {folder}: {_LIST} is missing.")
        listed = read_record(folder / _LIST)
        checkpoint = cls(folder, listed["has_optimizer"])
        found = checkpoint._sizes()
        if unfit := [name for name, size in listed["files"].items() if found.get(name) != size]:
            raise UserError(f"The checkpoint {folder} is damaged: {unfit[0]} is missing or has another size.")
        return checkpoint

    @property
    def _weights(self) -> Path:
        return self.folder.resolve() / "weights"

    def _sizes(self) -> dict[str, int]:
        files = (path for path in sorted(self._weights.rglob("*")) if path.is_file())
        return {str(file.relative_to(self._weights.parent)): file.stat().st_size for file in files}
