"""What a family provides, and the task that is made of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from delta_world.core.environment import Script, Verdict
from delta_world.core.errors import UserError
from delta_world.tasks.checks import Unmet
from delta_world.tasks.draw import Draw
from delta_world.tasks.parameters import Query
from delta_world.tasks.unchanged import RULE, MayChange, lost_data, require_unchanged
from delta_world.workspace.final_state import FinalState, StatementError
from delta_world.workspace.fixture import Fixture, Row

Stated = Mapping[str, str]
"""What a prompt says, by name. It is all that the scripted solver is told."""
_UNREADABLE = "A statement failed on the tables as the episode left them:"


@dataclass(frozen=True)
class Instance:
    """What a family generates."""

    wording: str
    """The prompt, with a `{name}` for each entry of `stated`."""
    stated: Stated
    fixture: Fixture
    """Its first table is the one that the verifier judges."""
    verify: Callable[[FinalState, str | None], str | Verdict]
    """Given the final state and the submitted answer, says why the episode passes, or raises `Unmet`.

    For partial credit it gives a `Verdict` with a reward from 0 to 1.
    """
    may_change: Mapping[str, MayChange] | None = None
    """What the prompt asks to change, by table or view; by default the first table's rows. All else must stay."""
    rule: str = RULE
    """Ends the prompt, and says that all else must stay."""
    goal: Mapping[str, Sequence[Row]] = field(default_factory=dict)
    """By table, its rows once the task is done, in the columns that it starts with. It never changes the reward.

    An episode that loses a row which the table has both at the start and here has done damage.
    """
    key: str | None = None
    """Instances of a family with the same key have the same tables and verifier, and share cached results."""


@dataclass(frozen=True)
class Family:
    letter: str
    """What names it in a task's id: `A` in the task set `study`, and a word such as `erasure` in `operations`."""
    kinds: tuple[str, ...]
    habits: Mapping[str, str]
    """The commands that decide the family: a name, and a regular expression to search a call's text with."""
    generate: Callable[[Draw, str, bool], Instance]
    """Takes the choices, the kind, and whether the split is the hard one."""
    solve: Callable[[Stated], Script] | None = None
    title: str = ""
    """What its tasks ask for, in a few words."""
    levels: Mapping[str, int] = field(default_factory=dict)
    """By kind: 1, the default, is one fault in one table; 2 has its cause upstream; 3 is faults that interact."""
    digest: str = ""
    """Of a user's own family: it changes with the file and its tables, and so voids what was cached for them."""
    parameters: Query | None = None
    """Of a task in YAML."""
    names: Callable[[Draw, bool], Sequence[str]] | None = None
    """Takes the choices and whether the split is the hard one. Gives the names that a demonstration may replace."""


@dataclass(frozen=True)
class Task:
    """One instance of a family, fixed by its id."""

    id: str
    kind: str
    _family: Family = field(repr=False)
    _instance: Instance = field(repr=False)

    @property
    def family(self) -> str:
        """The family's letter."""
        return self._family.letter

    @property
    def cache_key(self) -> tuple[str, ...]:
        own = self.id if self._instance.key is None else f"{self.family} {self._instance.key}"
        return own, self._family.digest

    @property
    def level(self) -> int:
        return self._family.levels.get(self.kind, 1)

    @property
    def prompt(self) -> str:
        return f"{self._instance.wording.format_map(self._instance.stated)}\n\n{self._instance.rule}"

    @property
    def fixture(self) -> Fixture:
        return self._instance.fixture

    @property
    def tables(self) -> tuple[str, ...]:
        """The full names of the Delta tables, first the one that the verifier judges, and then of the views."""
        fixture = self.fixture
        return tuple(own.name for part in (fixture.tables, fixture.user_tables, fixture.views) for own in part)

    def verify(self, state: FinalState, answer: str | None) -> Verdict:
        """Judge an episode. This may change `state`. A failure that is not the agent's doing propagates."""
        may_change = self._instance.may_change
        if may_change is None:
            may_change = {table.name: MayChange(rows=True) for table in self.fixture.tables[:1]}
        try:
            require_unchanged(state, self.fixture, may_change)
        except Unmet as unmet:
            return Verdict(0.0, str(unmet), damage=True)
        except StatementError as error:
            return Verdict(0.0, f"{_UNREADABLE} {error}", damage=True if error.repeatable else None)
        lost = lost_data(state, self.fixture, self._instance.goal)  # First, since a family's verifier may write.
        verdict = self._own_verdict(state, answer)
        if lost:
            return Verdict(verdict.reward, f"{verdict.reason} {lost}", damage=True)
        # The shared checks do not see a user's own tables.
        is_checked = verdict.reward == 1 or not (self.fixture.user_tables or self.fixture.setup)
        return replace(verdict, damage=False) if verdict.damage is None and is_checked else verdict

    def _own_verdict(self, state: FinalState, answer: str | None) -> Verdict:
        try:
            found = self._instance.verify(state, answer)
        except Unmet as unmet:
            return Verdict(0.0, str(unmet), unmet.damage)
        except StatementError as error:
            return Verdict(0.0, f"{_UNREADABLE} {error}")
        verdict = found if isinstance(found, Verdict) else Verdict(1.0, found)
        if not isinstance(verdict.reason, str) or not 0 <= verdict.reward <= 1:
            raise UserError(f"The verifier of {self.family} gave {found!r}, not a reason or a Verdict from 0 to 1.")
        return verdict

    def solve(self) -> Script:
        """The scripted solution. Send it each call's observation; its last call is `submit`."""
        if self._family.solve is None:
            raise UserError(
                f"The family {self.family} has no solver. To train on it, start from a model as it is with --start,"
                " or give SFT another teacher with `delta-world teach`."
            )
        return self._family.solve(self._instance.stated)
