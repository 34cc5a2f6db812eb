"""Measure the workspace's speed against the study's recipe."""

import argparse
import asyncio
from pathlib import Path

from delta_world.cli.options import add_settings_options, settings_from
from delta_world.core.errors import UserError
from delta_world.core.formats import read_rollouts
from delta_world.core.progress import Progress
from delta_world.core.run_folder import RunFolder
from delta_world.rollout.messages import calls_of
from delta_world.service.workloads import Play, groups, recorded


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--per-family", type=int, default=1, metavar="N", help="groups of 8 a family (default: 1)")
    parser.add_argument("--replay", type=Path, metavar="RUN", help="play a run's training rollouts instead, in order")
    parser.add_argument(
        "--baseline-every",
        type=int,
        default=1,
        metavar="N",
        help="the baseline, whose episodes share nothing, plays only every Nth (default: 1)",
    )
    parser.add_argument("--no-cache-too", action="store_true", help="also time the baseline's episodes, cache off")
    parser.add_argument("--json", action="store_true", help="print one JSON object a line")
    add_settings_options(parser)


def run(arguments: argparse.Namespace) -> None:
    settings, every = settings_from(arguments).workspace, arguments.baseline_every
    if min(arguments.per_family, every) < 1:
        raise UserError("--per-family and --baseline-every must be at least 1.")
    if settings.url is not None:
        raise UserError("bench starts its own services, so workspace.url must not be set.")
    plays = _replayed(arguments.replay) if arguments.replay else groups("dev", arguments.per_family)
    from delta_world.service.bench import measure

    sides: dict[str, tuple[dict[str, object], list[Play]]] = {
        "baseline": ({"profile": "study"}, plays[::every]),
        "workspace": ({}, plays),
    }
    if arguments.no_cache_too:
        sides["no-cache"] = ({"cache": False}, plays[::every])
    progress, results = Progress(as_json=arguments.json), {}
    for side, (changes, its_plays) in sides.items():
        with progress.bar(side, len(its_plays)) as advance:
            results[side] = result = asyncio.run(measure(settings.model_copy(update=changes), its_plays, advance))
        figures = {"side": side, "episodes": len(its_plays), "seconds": round(result.seconds, 1)}
        figures |= {"rate": result.episodes_per_s, "work_s": result.work_s, "hit_rate": result.hit_rate}
        phases = ", ".join(f"{phase} {seconds:g} s" for phase, seconds in result.work_s.items())
        text = f"{side}: {len(its_plays)} episodes, {result.episodes_per_s:.2f} a second; workers spent on {phases}"
        progress.record(figures, f"{text}; {result.hit_rate:.0%} cache hits")
    ours, baseline = results["workspace"], results["baseline"]
    speedup = ours.episodes_per_s / baseline.episodes_per_s
    differing = sum(a != b for a, b in zip(ours.episodes[::every], baseline.episodes, strict=True))
    summary = {"episodes_per_s": ours.episodes_per_s, "baseline_episodes_per_s": baseline.episodes_per_s}
    summary |= {"speedup": speedup, "hit_rate": ours.hit_rate, "differing_episodes": differing}
    progress.record(summary, f"{speedup:.1f} times the baseline; {differing} episodes differed between the two")


def _replayed(run_folder: Path) -> list[Play]:
    files = RunFolder(run_folder).by_step("rollouts")
    if not files:
        raise UserError(f"{run_folder} holds no rollouts of a run.")
    rollouts = (rollout for _, path in files for _, rollout in read_rollouts(path))
    return [recorded(r.task, [call for message in r.messages for call in calls_of(message)]) for r in rollouts]
