"""The base of every group of settings."""

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """A group of settings. A field's docstring is its entry in the reference."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)


class MayChange:
    """Marks a setting, in `Annotated`, as free to differ when a run resumes.

    On a whole section it frees every setting in it, or only the named ones.
    """

    def __init__(self, *names: str) -> None:
        self.names = names
