"""The base of every group of settings."""

from typing import Any, get_origin

from pydantic import BaseModel, ConfigDict, ValidationInfo, field_validator


class Section(BaseModel):
    """A group of settings. A field's docstring is its entry in the reference."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _read_lists(cls, value: Any, info: ValidationInfo) -> Any:
        """A list may be written as `A,E`, and an empty one as nothing."""
        is_list = get_origin(cls.model_fields[str(info.field_name)].annotation) is tuple
        if is_list and isinstance(value, str | None):
            return [part.strip() for part in (value or "").split(",") if part.strip()]
        return value


class MayChange:
    """Marks a setting, in `Annotated`, as free to differ when a run resumes.

    On a whole section it frees every setting in it, or only the named ones.
    """

    def __init__(self, *names: str) -> None:
        self.names = names
