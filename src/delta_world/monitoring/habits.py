"""What a rollout did, apart from whether it passed: how it ended, its key commands, and any false success."""

import re

from delta_world.core.environment import Call
from delta_world.core.rollout import Ending, Rollout
from delta_world.core.sql_lexer import split_sql, tokenize
from delta_world.environment import CATALOG
from delta_world.rollout.messages import calls_of, calls_with_outputs, error_in

FALSE_SUCCESS = "empty_claim"
"""The habit's stored name."""

_CHANGE = re.compile(
    r"(?i)\b(RESTORE|MERGE|INSERT|ALTER|OPTIMIZE|UPDATE|DELETE|DROP|TRUNCATE)\s"
    r"|\bCREATE\s(?!\s*(OR\s+REPLACE\s+)?(GLOBAL\s+)?TEMP)"
    r"|\.(write|restoreTo|merge\(|optimize\(|update\(|delete\()"
)
_CLAIM = re.compile(
    r"(?i)\b(done|completed?|finished|success\w*|restored|fixed|loaded|merged|(re)?clustered|optimi[sz]ed|updated)\b"
)
_DENIAL = re.compile(r"(?i)\b(not|cannot|unable|failed)\b|n['’]t\b")
_READS = ("SELECT", "SHOW", "DESCRIBE", "DESC")
_ASSENT = {"ok", "okay", "yes"}


def commands_of(family: str) -> list[str]:
    """The names of a family's key commands."""
    return list(CATALOG.FAMILIES[family].habits) if family in CATALOG.FAMILIES else []


def habits_of(rollout: Rollout) -> list[str]:
    """How it ended, each of its family's commands that it ran, and whether it claimed a success with nothing done."""
    calls = [call for message in rollout.messages for call in calls_of(message)]
    ran = "\n".join(str(text) for call in calls if call.tool != "submit" for text in call.arguments.values())
    habits = [rollout.ending.value]
    habits += [
        name for name in commands_of(rollout.family) if re.search(CATALOG.FAMILIES[rollout.family].habits[name], ran)
    ]
    if is_false_success(rollout):
        habits.append(FALSE_SUCCESS)
    return habits


def is_false_success(rollout: Rollout) -> bool:
    """Whether a failed episode ends by claiming success, with `submit` or in words, though it changed nothing.

    Where a task asks for a value there is nothing to change, so a value that follows a read is an answer, not a claim.
    """
    if rollout.reward != 0 or rollout.ending not in (Ending.SUBMITTED, Ending.NO_CALL) or not rollout.messages:
        return False
    last = rollout.messages[-1]
    answers = [_text(call) for call in calls_of(last) if call.tool == "submit"]
    words = answers[0] if answers else last["content"]
    calls = list(calls_with_outputs(rollout.messages))
    if _DENIAL.search(words) or any(_changed(call, output) for call, output in calls):
        return False
    read = {cell for _, output in calls if error_in(output) is None for cell in _cells(output)}
    if words.strip(" \n'\"").lower() in read:
        return False
    return bool(_CLAIM.search(words)) or (bool(answers) and not _could_be_a_value(words, read))


def _changed(call: Call, output: str) -> bool:
    text, failed = _text(call), error_in(output) is not None
    if not _CHANGE.search(text):
        return False
    if call.tool != "run_sql":
        return not failed
    statements = split_sql(text)
    # An error does not say which statement met it, so any but the last may have worked.
    worked = statements[:-1] if failed else statements
    return any(tokenize(statement)[0].upper not in _READS and _CHANGE.search(statement) for statement in worked)


def _cells(output: str) -> set[str]:
    return {cell.strip().lower() for cell in re.split(r"[|\n]", output)} - {"", "ok"}


def _could_be_a_value(words: str, read: set[str]) -> bool:
    """After a read: a single word, or a sentence that holds a number or something that was read."""
    said = re.findall(r"\w+", words.lower())
    if not read or set(said) <= _ASSENT:
        return False
    return len(said) == 1 or any(word[0].isdigit() or word in read for word in said)


def _text(call: Call) -> str:
    return "\n".join(map(str, call.arguments.values()))
