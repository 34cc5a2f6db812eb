"""The audit's records, in words for a person."""

from collections.abc import Iterator

from delta_world.core.formats import Record
from delta_world.environment import CATALOG

_WIDTH = 200
_TASKS_NAMED = 4
_FINDINGS = {
    "missing_step": "never learned, and a step is missing",
    "never_learned": "never learned, though no step is missing",
    "some_unsolved": "passed at times, but not on every instance",
}


def describe(record: Record) -> str:
    match record["event"]:
        case "kind":
            lines = [*_kind(record)]
        case "broken":
            lines = [f"Broken task {_task(record)}. The solver fails it: {record['reason']}"]
        case "unproved":
            lines = [f"Not proved either way: {_task(record)}. {record['reason']}"]
        case _:
            lines = [*_summary(record)]
    return "\n".join(["", *lines])


def _task(record: Record) -> str:
    return f"{record['task']}, of {CATALOG.family_label(record['task'].split('/')[1])}, {record['kind']}"


def _kind(kind: Record) -> Iterator[str]:
    yield f"{CATALOG.family_label(kind['family'])}, {kind['kind']}: {_FINDINGS[kind['finding']]}"
    others = ", ".join(f"{name} {n['passed']}/{n['episodes']}" for name, n in kind["neighbours"].items())
    solved = f"{kind['solved']}/{kind['instances']} instances, {kind['passed']}/{kind['episodes']} episodes"
    yield _row("Solved", solved + (f" (beside it: {others})" if others else ""))
    if unsolved := kind["unsolved"]:
        more = f" and {len(unsolved) - _TASKS_NAMED} more" if unsolved[_TASKS_NAMED:] else ""
        yield _row("Solvable", f"{', '.join(unsolved[:_TASKS_NAMED])}{more}: the solver passes each")
    for number, step in enumerate(kind["missing_steps"]):
        yield from _missing(step, "Also" if number else "Missing step", kind["episodes"])
    changes = [step for step in kind["solver"] if step["change"]]
    if not kind["missing_steps"]:
        yield _row("Look for", "wrong names or numbers, and episodes that stop early")
        for number, step in enumerate(changes or kind["solver"]):
            yield _row("" if number else "Steps taken", f"in {step['taken']} of {kind['episodes']}: {step['shape']}")
    nothing = "no change to a table" if changes else "no statement"
    for number, route in enumerate(kind["routes"]):
        yield from _route(route, "" if number else "Models did", kind["failed"], nothing)
    for number, error in enumerate(kind["errors"]):
        yield _row(
            "" if number else "Rejected", f"in {error['episodes']} of {kind['failed']}: {_short(error['shape'])}"
        )
        yield _row("", f"  {_short(error['error'])}")
    yield _row("Cost", _cost(kind))


def _missing(step: Record, label: str, episodes: int) -> Iterator[str]:
    yield _row(label, step["shape"])
    notes = [f"in {step['taken']} of {episodes} episodes"]
    if step["unused_words"]:
        notes.append(f"new to the models: {', '.join(step['unused_words'])}")
    if step["taken_in"]:
        notes.append(f"they do take it in {', '.join(step['taken_in'])}")
    if not step["change"]:
        notes.append("it is part of a query, and another query may do as well")
    yield _row("", f"  {'; '.join(notes)}")


def _route(route: Record, label: str, failed: int, nothing: str) -> Iterator[str]:
    steps = [_short(step["shape"]) + (f"  [{step['error']}]" if step["error"] else "") for step in route["steps"]]
    first, *rest = steps or [nothing]
    yield _row(label, f"in {route['episodes']} of {failed}: {first}")
    yield from (_row("", f"  then {step}") for step in rest)
    yield _row("", f"  verdict: {_short(route['verdict'])}")
    yield _row("", "  such as {task}, line {line} of {file}".format_map(route["example"]))


def _summary(summary: Record) -> Iterator[str]:
    seen = f"Models: {summary['models']}, with {summary['episodes']} episodes on {summary['split']}."
    if summary["unsolved"]:
        apart = {"broken": "Broken", "unproved": "Not proved"}
        yield (
            f"{seen} None solved {summary['unsolved']} of the {summary['instances']} instances, a ceiling of"
            f" {summary['ceiling']:.2f}. The solver passes {summary['solvable']} of them."
            + "".join(f" {label}: {summary[key]}." for key, label in apart.items() if summary[key])
        )
    else:
        yield f"{seen} Each of the {summary['instances']} instances was solved at least once."
    stuck = summary["with_missing_step"]
    if stuck["kinds"]:
        yield f"A step is missing in {', '.join(stuck['kinds'])}: {_cost(stuck)}."
    if summary["solvable"] or stuck["kinds"]:
        yield (
            "A group that fails outright gives no gradient. To show the policy such kinds, train with"
            " `--set guide.enabled=true` (docs/training.md)."
        )


def _cost(record: Record) -> str:
    ceiling = f"a ceiling of {record['ceiling']:.2f} on pass@1"
    if record["training_share"] is None:
        return ceiling
    return f"{record['training_share']:.1%} of training prompts ({record['training_prompts']}), and {ceiling}"


def _row(label: str, text: str) -> str:
    return f"  {label:<14}{text}"


def _short(text: str) -> str:
    """A model's text can be long, and can hold what a terminal would obey."""
    shown = "".join(character if character.isprintable() else " " for character in text[: _WIDTH + 1])
    return shown if len(shown) <= _WIDTH else shown[: _WIDTH - 3] + "..."
