"""`delta-world audit`: the instances that no model solved, and the step that the models leave out."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from delta_world.core.environment import Environment
from delta_world.core.errors import InfrastructureError
from delta_world.core.formats import Record
from delta_world.core.progress import Progress
from delta_world.core.settings.workspace import WorkspaceSettings
from delta_world.environment import CATALOG, open_environment
from delta_world.evaluation.audit.evidence import Attempt, Evidence, read_evidence, steps_of
from delta_world.evaluation.audit.kinds import Kind, Proof, examine, kinds_in, learned_neighbours
from delta_world.monitoring.history import share
from delta_world.rollout.loop import map_concurrently
from delta_world.rollout.solver_policy import demonstrate

_ORDER = ("missing_step", "never_learned", "some_unsolved")
_AT_ONCE = 8
_TIMED_OUT = "[TIMEOUT]"


async def audit(
    paths: Sequence[Path],
    split: str,
    workspace: WorkspaceSettings,
    progress: Progress,
    *,
    environment: Environment | None = None,
) -> list[Record]:
    """Each record has an `event`: first every `kind`, then each `broken` or `unproved` task, and last the `summary`.

    The solver plays in `environment`, or else in `workspace`, which is not needed if models solved everything.
    """
    evidence = read_evidence(paths, split, progress)
    kinds = kinds_in(evidence.evaluations)
    audited = [kind for kind in kinds if kind.is_audited]
    played = [*audited, *(other for kind in audited for other in learned_neighbours(kind, kinds))]
    proofs: dict[str, Proof] = {}
    if tasks := {task: kind.instances[task] for kind in played for task in kind.to_prove}:
        progress.line(f"Playing the solver on {len(tasks)} instances of {split}...")
        async with open_environment(workspace, environment) as opened:
            proofs = await _prove_all(tasks, opened, progress)

    instances = sum(len(kind.instances) for kind in kinds)
    found = [
        {"event": "kind", **record} | _cost(evidence, [(kind.family, kind.name)], len(record["unsolved"]) / instances)
        for kind in audited
        if (record := examine(kind, kinds, proofs))
    ]
    found.sort(key=lambda record: (_ORDER.index(record["finding"]), record["ceiling"]))
    apart = [
        {"event": proof.outcome, "task": task, "kind": tasks[task].kind, "reason": proof.reason}
        for task, proof in proofs.items()
        if proof.outcome != "solvable"
    ]
    return [*found, *apart, {"event": "summary", "split": split, **_summary(evidence, kinds, proofs, found)}]


def _summary(evidence: Evidence, kinds: Sequence[Kind], proofs: Mapping[str, Proof], found: list[Record]) -> Record:
    instances = sum(len(kind.instances) for kind in kinds)
    outcomes = [proofs[task].outcome for kind in kinds for task in kind.unsolved]
    stuck = [record for record in found if record["missing_step"]]
    cost = _cost(
        evidence, [(r["family"], r["kind"]) for r in stuck], sum(len(r["unsolved"]) for r in stuck) / instances
    )
    return {
        "tasks_version": evidence.tasks_version,
        "models": len(evidence.evaluations),
        "episodes": sum(map(len, evidence.evaluations)),
        "instances": instances,
        "unsolved": len(outcomes),
        **{outcome: outcomes.count(outcome) for outcome in ("solvable", "broken", "unproved")},
        "ceiling": 1 - len(outcomes) / instances,
        "training_prompts": evidence.prompts.total(),
        "with_missing_step": {"kinds": [CATALOG.kind_name(r["family"], r["kind"]) for r in stuck], **cost},
    }


def _cost(evidence: Evidence, kinds: Sequence[tuple[str, str]], unsolved_share: float) -> Record:
    prompts = sum(evidence.prompts[kind] for kind in kinds)
    return {
        "training_prompts": prompts,
        "training_share": share(prompts, evidence.prompts.total()),
        "ceiling": 1 - unsolved_share,
    }


async def _prove_all(tasks: Mapping[str, Attempt], environment: Environment, progress: Progress) -> dict[str, Proof]:
    """Each task comes with a stored attempt at it, to check that it is still the same task."""
    with progress.bar("solving", len(tasks)) as advance:

        async def one(attempt: Attempt) -> Proof:
            proof = await _prove(attempt, environment)
            advance()
            return proof

        return dict(zip(tasks, await map_concurrently(one, list(tasks.values()), _AT_ONCE), strict=True))


async def _prove(attempt: Attempt, environment: Environment) -> Proof:
    try:
        shown = await demonstrate(environment, attempt.task)
    except InfrastructureError as error:
        return Proof("unproved", str(error))
    except (ValueError, LookupError) as error:
        return Proof("broken", f"The solver could not read a tool's output: {type(error).__name__}: {error}")
    if not any(shown.prompt in message["content"] for message in attempt.messages if message["role"] == "user"):
        return Proof("unproved", "The models were given another prompt, so the task's generator has changed since.")
    if shown.verdict.reward == 1:
        return Proof("solvable", shown.verdict.reason, [step for step in steps_of(shown.messages) if not step.error])
    call, result = shown.calls[-1]
    if not result.error:
        return Proof("broken", shown.verdict.reason)
    failure = f"The solver's `{' '.join(map(str, call.arguments.values()))}` gave {result.observation.splitlines()[0]}"
    return Proof("unproved" if _TIMED_OUT in result.observation else "broken", failure)
