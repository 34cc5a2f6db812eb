"""PromQL about runs. It holds after a trainer has exited, and whatever labels the scrape has added."""

from collections.abc import Mapping, Sequence

from delta_world.core.environment import STUDY
from delta_world.environment import CATALOG
from delta_world.monitoring.catalog import PREFIX

STARTED = f"{PREFIX}attempt_start_time_seconds"


def newest_attempt(runs: str, span: str) -> str:
    return f"topk by (run) (1, last_over_time({STARTED}{f'{{{runs}}}' if runs else ''}[{span}]))"


def last(metric: str, runs: str, by: Sequence[str] = (), only: str = "") -> str:
    """A metric's last values, from each run's newest attempt alone. `runs` and `only` are label matchers."""
    values = f"last_over_time({metric}{{{', '.join(filter(None, [runs, only]))}}}[$__range])"
    return f"max by ({', '.join(['run', *by])}) ({values} and on (attempt) {newest_attempt(runs, '$__range')})"


def named(query: str, text: str, labels: Sequence[str] = ()) -> str:
    """Put each line's legend in the label `series`: some text, then some labels' values, with families by name."""
    for letter in CATALOG.TASKSETS[STUDY] if "family" in labels else ():
        query = f'label_replace({query}, "family", "{CATALOG.family_label(letter)}", "family", "{letter}")'
    if text:
        query = f'label_replace({query}, "series", "{text}", "", "")'
    parts = ", ".join(f'"{label}"' for label in (["series", *labels] if text else labels))
    return f'label_join({query}, "series", " ", {parts})' if labels else query


def table(rows: str, columns: Mapping[str, str] | Sequence[str]) -> str:
    """One result from several queries, with only the labels `series` and `rows`."""
    if isinstance(columns, Mapping):
        columns = [named(query, text) for text, query in columns.items()]
    return f"max by ({rows}, series) (\n  " + "\n  or ".join(columns) + "\n)"
