"""The SFT dataset: the episodes chosen from files, and of them those that fit the policy's limits."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from pathlib import Path

from delta_world.core.errors import UserError
from delta_world.core.formats import Record
from delta_world.core.progress import Progress
from delta_world.core.rollout import Message, Role
from delta_world.core.settings import Settings
from delta_world.core.settings.agent import AgentSettings
from delta_world.core.settings.training import SOLVER
from delta_world.environment import families_of, is_study
from delta_world.rollout.episode_files import IMPORTED, of_present_tasks, read_dataset
from delta_world.rollout.messages import calls_of
from delta_world.rollout.transcript import ChatFormat, Transcript, transcribe
from delta_world.training.sft.teach import by_family, check_teacher, family_name, left_out_kinds

_MARKUP = "holding the chat format's own markup"
_FAILED = "with a reward under 1, corrupted or holding a malformed call"
_EDITED = "of a task that has been edited since"
_OTHER_SET = "of a task set that --taskset does not name"


def check_source(settings: Settings, work: Path) -> None:
    """Check the episode files or the teacher before a new warm start in `work` costs anything."""
    if work.exists():
        return
    if settings.warm_start.episodes:
        choose_episodes(settings.warm_start.episodes, settings.warm_start.per_family, settings)
    else:
        check_teacher(settings)


def choose_episodes(
    files: Sequence[Path], per_family: int | None, settings: Settings, progress: Progress | None = None
) -> list[Record]:
    """The first `per_family` of each family in these files, or all. Then those of the left-out kinds, for their words.

    Unless `train.families` names them, the families are those of `tasksets` that the files have. Episodes of none of
    our tasks are one more family, of any size, which may stand in for those that are named.
    """
    passed, failed = read_dataset(files)
    present = of_present_tasks(passed)
    distinct = {repr(episode["messages"]): episode for episode in present}
    stored, named = list(distinct.values()), ", ".join(map(str, files))
    wanted = {IMPORTED, *families_of(settings)}
    others = 0 if settings.train.families else sum(episode["family"] not in wanted for episode in stored)
    reasons = +Counter({_FAILED: failed, _OTHER_SET: others, _EDITED: len(passed) - len(present)})
    event, left_out = _left_out(reasons, failed + len(passed))
    families, imported = by_family(stored, settings), [episode for episode in stored if episode["family"] == IMPORTED]
    advice = f" {left_out}." if reasons else ""
    if not any(families.values()) and not imported:
        raise UserError(
            f"There is no episode to learn from in {named}, given train.families and the left-out kinds.{advice}"
        )
    for family, episodes in families.items():
        if (episodes or (settings.train.families and not imported)) and len(episodes) < (per_family or 1):
            raise UserError(
                f"There are {len(episodes)} episodes of {family_name(family)} to learn from in {named}, of"
                f" {per_family or 1} wanted.{advice} Collect more with `delta-world teach`, or lower"
                " warm_start.per_family."
            )
    if reasons and progress:
        progress.record(event, f"warm start: {left_out}")
    untaught = left_out_kinds(settings)
    for_words = [e for e in stored if e["family"] in families and (e["family"], e["kind"]) in untaught]
    return [episode for episodes in (*families.values(), imported) for episode in episodes[:per_family]] + for_words


def transcribe_those_that_fit(
    chat: ChatFormat, episodes: Sequence[Record], limits: AgentSettings, progress: Progress
) -> list[Transcript]:
    """An episode that the policy could not repeat is left out, as long as half of its family remain.

    In `study` the solver's are as short as episodes get, so a limit that one of them exceeds is an error.
    """
    transcripts, kept, faults = [], Counter[str](), Counter[str]()
    for episode in episodes:
        exchanges = list(_exchanges(chat, episode["messages"]))
        over, needed = next(filter(None, (exceeded_limit(exchange, limits) for exchange in exchanges)), (None, 0))
        if over and episode["teacher"] == SOLVER and is_study(episode["family"]):
            raise UserError(
                f"agent.{over} is {getattr(limits, over)}, but the solver's episode of {episode['task']} takes"
                f" {needed}. Raise it, as --preset pretrained does, in a new run folder."
            )
        if over or not all(_reads_back(chat, exchange, _turns(exchange)) for exchange in exchanges):
            faults[f"over agent.{over} ({getattr(limits, over)})" if over else _MARKUP] += 1
            continue
        transcripts += exchanges
        kept[episode["family"]] += 1

    event, left_out = _left_out(faults, len(episodes))
    for family, number in Counter(episode["family"] for episode in episodes).items():
        if 2 * kept[family] < number:
            raise UserError(
                f"Only {kept[family]} of the {number} episodes of {family_name(family)} remain, which is under half."
                f" {left_out}. Raise the limits, as --preset pretrained does, and learn from the same episode file."
            )
    if faults:
        progress.record(event, f"warm start: {left_out}")
    return transcripts


def exceeded_limit(transcript: Transcript, limits: AgentSettings) -> tuple[str, int] | None:
    """The first `agent` setting under which the policy could not repeat an episode, and what the episode takes."""
    turns = _turns(transcript)
    needs = {"context_tokens": len(transcript.tokens), "max_turns": len(turns), "max_new_tokens": max(map(len, turns))}
    return next(((name, needed) for name, needed in needs.items() if needed > getattr(limits, name)), None)


def _left_out(reasons: Counter[str], total: int) -> tuple[Record, str]:
    """The event for `--json`, and the same as text."""
    event = {"event": "left_out", "episodes": reasons.total(), "of": total, "reasons": dict(reasons)}
    listed = ", ".join(f"{number} {reason}" for reason, number in reasons.most_common())
    return event, f"{reasons.total()} of {total} episodes are left out: {listed}"


def _exchanges(chat: ChatFormat, messages: Sequence[Message]) -> Iterator[Transcript]:
    """A transcript for each message of the user's, with all that came before it as the prompt."""
    asked = [index for index, message in enumerate(messages) if message["role"] == "user"]
    for start, end in pairwise([*asked, len(messages)]):
        exchange = transcribe(chat, [messages[0], *messages[start:end]])
        if start != asked[0]:
            prompt, own = Transcript(chat, messages[: start + 1]), exchange.roles.count(Role.PROMPT)
            exchange.tokens[:own], exchange.roles[:own] = prompt.tokens, prompt.roles
            exchange.logprobs[:own] = prompt.logprobs
        yield exchange


def _turns(transcript: Transcript) -> list[list[int]]:
    stretches = groupby(zip(transcript.tokens, transcript.roles, strict=True), key=lambda pair: pair[1])
    return [[token for token, _ in stretch] for role, stretch in stretches if role == Role.ACTION]


def _reads_back(chat: ChatFormat, transcript: Transcript, turns: Sequence[Sequence[int]]) -> bool:
    """Whether the episode loop would let each turn run to its end, and find as many calls in it as the teacher made."""
    said = [message for message in transcript.messages if message["role"] == "assistant"]
    return len(said) == len(turns) and all(
        chat.stop_tokens.isdisjoint(tokens[:-1])
        and [*map(type, chat.read(tokens, first=tokens is turns[0]).attempts)] == [*map(type, calls_of(message))]
        for message, tokens in zip(said, turns, strict=True)
    )
