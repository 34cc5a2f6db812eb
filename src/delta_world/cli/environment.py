"""The commands of the environment alone, which need no model."""

import asyncio
import logging
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path

from delta_world.cli.options import (
    FAMILY,
    JSON,
    PRESET,
    SETTINGS,
    SPLIT,
    TASKSET,
    WORKSPACE,
    command,
    option,
    settings_from,
    taskset_option,
    workspace_from,
)
from delta_world.core.background import BackgroundTasks
from delta_world.core.environment import STUDY, Call
from delta_world.core.errors import UserError
from delta_world.core.files import expand_home
from delta_world.core.formats import read_rollouts
from delta_world.core.progress import Progress, printable
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings.workspace import WorkspaceSettings
from delta_world.rollout.messages import calls_of
from delta_world.rollout.solver_policy import Demonstration, demonstrate
from delta_world.service.workloads import Play, groups, recorded
from delta_world.tasks import FAMILIES, families_of, family_label, get_task, task_ids
from delta_world.tasks.catalog import draw_parameters

_TASKS = (
    SPLIT,
    FAMILY,
    option("--per-family", type=int, default=40, metavar="N", help="tasks of each family (default: 40)"),
    JSON,
)
_AT_ONCE = 8
_HELP = """\
Type SQL and press Enter; end a line with \\ to go on in the next.
  python CODE      run Python, with `spark` and `DeltaTable`
  submit [ANSWER]  end the episode and see the verdict (Ctrl-D ends it with no answer)"""


@command(
    option("--host", default="127.0.0.1", help="off loopback, DELTA_WORLD_TOKEN must hold a token"),
    option("--port", type=int, default=8080, help="0 takes any free port (default: 8080)"),
    option("--until-stdin-closes", action="store_true", help="stop with the program that started it"),
    taskset_option("none but the built-in ones, which it always has"),
    *SETTINGS,
)
def serve_command(arguments: Namespace, progress: Progress) -> None:
    """Serve episodes over HTTP, on a Spark server of the service's own."""
    settings = settings_from(arguments).workspace
    draw_parameters(settings)
    from delta_world.service.serving import serve

    logging.basicConfig(format="delta-world: %(message)s")
    asyncio.run(serve(settings, arguments.host, arguments.port, until_stdin_closes=arguments.until_stdin_closes))


@command(taskset_option(STUDY), *_TASKS, *SETTINGS)
def tasks_command(arguments: Namespace, progress: Progress) -> None:
    """List tasks with their prompts."""
    settings = settings_from(arguments)
    draw_parameters(settings.workspace)
    for task in map(get_task, _chosen_tasks(arguments, settings.tasksets)):
        about = {"id": task.id, "family": task.family, "title": FAMILIES[task.family].title, "kind": task.kind}
        record = {**about, "level": task.level, "prompt": task.prompt, "tables": task.tables}
        progress.record(record, f"{task.id}: {family_label(task.family)}, {task.kind}\n{task.prompt}\n")


@command(TASKSET, *_TASKS, WORKSPACE, PRESET, *SETTINGS)
def solve_command(arguments: Namespace, progress: Progress) -> int:
    """Run the scripted solver on tasks. Exits with 1 if it fails any."""
    ids = _chosen_tasks(arguments, settings_from(arguments).tasksets)
    solved = asyncio.run(_solve(ids, workspace_from(arguments), progress))
    progress.line(f"Solved {solved} of {len(ids)}.")
    return 0 if solved == len(ids) else 1


@command(
    option("task", nargs="?", default="dev/A/0", help="a task's id (default: dev/A/0)"), TASKSET, WORKSPACE, *SETTINGS
)
def play_command(arguments: Namespace, progress: Progress) -> None:
    """Do an episode yourself, in the terminal."""
    settings = workspace_from(arguments)
    task = get_task(arguments.task)
    from delta_world.service.client import connect

    if sys.stdin.isatty():
        import readline  # noqa: F401  (gives `input` its line editing and history)
    print(f"{task.prompt}\n\n{_HELP}\n\nStarting the workspace...", flush=True)
    with asyncio.Runner() as runner:
        stack = AsyncExitStack()
        try:
            environment = runner.run(stack.enter_async_context(connect(settings)))
            episode = runner.run(environment.open(task.id))
            stack.push_async_callback(episode.close)
            while call := _read_call():
                result = runner.run(episode.call(call))
                print(printable(result.observation))
                if result.done:
                    break
            verdict = runner.run(episode.finish())
            print(printable(f"Reward {verdict.reward:g}. {verdict.reason}"))
        finally:
            runner.run(stack.aclose())


@command(
    taskset_option(STUDY),
    FAMILY,
    option("--per-family", type=int, default=1, metavar="N", help="groups of 8 a family (default: 1)"),
    option("--replay", type=expand_home, metavar="RUN", help="play a run's training rollouts instead, in order"),
    option(
        "--baseline-every",
        type=int,
        default=1,
        metavar="N",
        help="the baseline, whose episodes share nothing, plays only every Nth (default: 1)",
    ),
    option("--no-cache-too", action="store_true", help="also time the baseline's episodes, cache off"),
    JSON,
    *SETTINGS,
)
def bench_command(arguments: Namespace, progress: Progress) -> None:
    """Measure the workspace's speed against the study's recipe."""
    given = settings_from(arguments)
    settings, every = given.workspace, arguments.baseline_every
    if min(arguments.per_family, every) < 1:
        raise UserError("--per-family and --baseline-every must be at least 1.")
    if settings.url is not None:
        raise UserError("bench starts its own services, so workspace.url must not be set.")
    if arguments.replay and (arguments.tasksets or arguments.family):
        raise UserError("--replay plays a run's own tasks, so it takes no --taskset or --family.")
    families = families_of(given.tasksets, arguments.family or ())
    plays = _replayed(arguments.replay) if arguments.replay else groups("dev", arguments.per_family, families=families)
    from delta_world.service.bench import measure

    sides: dict[str, tuple[dict[str, object], list[Play]]] = {
        "baseline": ({"profile": "study"}, plays[::every]),
        "workspace": ({}, plays),
    }
    if arguments.no_cache_too:
        sides["no-cache"] = ({"cache": False}, plays[::every])
    results = {}
    for side, (changes, its_plays) in sides.items():
        with progress.bar(side, len(its_plays)) as advance:
            results[side] = result = asyncio.run(measure(settings.model_copy(update=changes), its_plays, advance))
        record = {"side": side, "episodes": len(its_plays), "seconds": round(result.seconds, 1)}
        record |= {"rate": result.episodes_per_s, "work_s": result.work_s, "hit_rate": result.hit_rate}
        phases = ", ".join(f"{phase} {seconds:g} s" for phase, seconds in result.work_s.items())
        text = f"{side}: {len(its_plays)} episodes, {result.episodes_per_s:.2f} a second; workers spent on {phases}"
        progress.record(record, f"{text}; {result.hit_rate:.0%} cache hits")
    ours, baseline = results["workspace"], results["baseline"]
    speedup = ours.episodes_per_s / baseline.episodes_per_s
    differing = sum(a != b for a, b in zip(ours.episodes[::every], baseline.episodes, strict=True))
    summary = {"episodes_per_s": ours.episodes_per_s, "baseline_episodes_per_s": baseline.episodes_per_s}
    summary |= {"speedup": speedup, "hit_rate": ours.hit_rate, "differing_episodes": differing}
    summary["passed"] = passed = sum(episode.reward == 1 for episode in ours.episodes)
    outcome = f"{passed} of {len(plays)} episodes passed, and {differing} differed between the two"
    progress.record(summary, f"{speedup:.1f} times the baseline; {outcome}")


def _chosen_tasks(arguments: Namespace, tasksets: Sequence[str]) -> list[str]:
    if arguments.per_family < 1:
        raise UserError(f"--per-family must be at least 1, not {arguments.per_family}.")
    families = families_of(tasksets)
    return task_ids(arguments.split, arguments.family or families, arguments.per_family)


async def _solve(ids: list[str], settings: WorkspaceSettings, progress: Progress) -> int:
    from delta_world.service.client import connect

    solved, slots, solving = 0, asyncio.Semaphore(_AT_ONCE), BackgroundTasks()
    async with connect(settings) as environment:

        async def solve(task: str) -> Demonstration:
            async with slots:
                return await demonstrate(environment, task)

        pending = [solving.start(solve(task)) for task in ids]
        try:
            with progress.bar("solving", len(ids)) as advance:
                for episode in pending:
                    solved += _report(await episode, progress)
                    advance()
        finally:
            await solving.cancel()
    return solved


def _report(episode: Demonstration, progress: Progress) -> bool:
    calls = [{"tool": c.tool, "arguments": c.arguments, "observation": r.observation} for c, r in episode.calls]
    reward, reason = episode.verdict.reward, episode.verdict.reason
    record = {"id": episode.task, "family": episode.family, "kind": episode.kind, "reward": reward, "reason": reason}
    text = f"{episode.task}: {family_label(episode.family)}, {episode.kind}: reward {reward:g}. {reason}"
    progress.record(record | {"calls": calls}, text)
    return reward == 1


def _read_call() -> Call | None:
    text = ""
    try:
        while not text:
            text = input("> ").strip()
        while text.endswith("\\"):
            text = text[:-1] + "\n" + input(". ").rstrip()
    except EOFError:
        print()
        return None
    word, *rest = text.split(maxsplit=1)
    match word.lower():
        case "python":
            return Call("run_python", {"code": "".join(rest)})
        case "submit":
            return Call("submit", {"answer": "".join(rest)})
    return Call("run_sql", {"query": text})


def _replayed(run_folder: Path) -> list[Play]:
    files = RunFolder(run_folder).by_step("rollouts")
    if not files:
        raise UserError(f"{run_folder} holds no rollouts of a run.")
    rollouts = (rollout for _, path in files for _, rollout in read_rollouts(path))
    return [recorded(r.task, [call for message in r.messages for call in calls_of(message)]) for r in rollouts]
