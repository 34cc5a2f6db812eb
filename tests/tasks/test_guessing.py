"""No fixed answer, and no rule that skips a kind's look-up, passes more than 40% of its tasks.

`pytest -s` prints each kind's best rule.
"""

import re
from collections import Counter, defaultdict
from itertools import product

import pytest
from task_cases import words

from delta_world.tasks import FAMILIES, get_task, task_ids

MOST = 0.4
TASKS_A_KIND = {"train": 120, "test-ood-hard": 40}


def rules_of_time_travel(task):
    """Each rule picks the bad commit from all that the history shows, but without the name of the prompt's job."""
    commits = task.fixture.tables[0].commits
    (bad,) = (version for version, commit in enumerate(commits) if commit.job in words(task.prompt))
    versions = range(1, len(commits))
    alike = [version for version in versions if commits[version].operation == task.kind]
    jobs = Counter(commit.job for commit in commits)
    orders = {
        "commit": list(versions),
        "commit of the named operation": alike,
        "such commit of a job that ran once": [version for version in alike if jobs[commits[version].job] == 1],
        "such commit by size": sorted(alike, key=lambda v: len(commits[v].rows) - len(commits[v - 1].rows)),
    }
    for name, order in orders.items():
        if bad in order:
            yield from (f"{name} [{order.index(bad)}]", f"{name} [{order.index(bad) - len(order)}]")


def rules_of_schema_evolution(task):
    """Each rule names the column by its place in the prompt, and guesses its type, without comparing the schemas."""
    table, batch = task.fixture.tables
    (new,) = set(batch.columns) - set(table.columns)
    yield f"column {batch.columns.index(new)}" + ("" if task.kind == "renamed" else f" as {new.type}")


COPIES = {
    "id once": lambda rows: {row[0]: row for row in rows}.values(),
    "copies counted": lambda rows: rows,
    "SELECT DISTINCT *": set,
}
SPELLINGS = {"cleaned": lambda text: text.strip().lower(), "raw": str, "trim only": str.strip, "lower only": str.lower}


def rules_of_data_quality(task):
    """Each rule leaves out some cleaning, and then takes the value at some rank, or adds a constant to the number."""
    rows, value = task.fixture.tables[0].rows, re.search(r"'([a-z]+)'", task.prompt)
    results = {}
    for (copies, keep), (spellings, spell) in product(COPIES.items(), SPELLINGS.items()):
        sums, counts, records = Counter(), Counter(), Counter()
        for _, label, _, measure, _ in keep(rows):
            label = label and spell(label)
            sums[label] += measure or 0
            counts[label] += measure is not None
            records[label] += 1
        name = f"{copies}, {spellings}"
        if task.kind == "top":
            results |= {name: ranked(sums), f"{name}, by count": ranked(counts)}
        elif task.kind == "count":
            results |= {name: counts[value[1]], f"{name}, NULLs counted": records[value[1]]}
        else:
            total = sums.total() - sums[value[1]]
            results |= {name: total, f"{name}, NULLs dropped": total - sums[None]}
    right = results.pop("id once, cleaned")
    if task.kind == "top":
        yield f"always {right[0]}"
        yield from (f"{name}: rank {order.index(right[0]) + 1}" for name, order in results.items())
    else:
        yield f"always {right}"
        yield from (f"{name}: {right - number:+}" for name, number in results.items())


def ranked(totals):
    labels = sorted(filter(None, totals), key=lambda label: (-totals[label], label))
    return list(dict.fromkeys(label.strip().lower() for label in labels))


PASSING_RULES = {"A": rules_of_time_travel, "C": rules_of_schema_evolution, "E": rules_of_data_quality}
"""The prompts of B and D state all that the work needs, so there is nothing to guess."""


@pytest.mark.parametrize("split", TASKS_A_KIND)
@pytest.mark.parametrize("letter", PASSING_RULES)
def test_no_rule_that_skips_the_look_up_passes_over_40_percent(letter, split):
    passes = defaultdict(Counter)
    for task in map(get_task, task_ids(split, letter, TASKS_A_KIND[split] * len(FAMILIES[letter].kinds))):
        passes[task.kind].update(PASSING_RULES[letter](task))
    best = {kind: own.most_common(1)[0] for kind, own in passes.items()}
    shares = {f"{kind}: {rule}": round(count / TASKS_A_KIND[split], 3) for kind, (rule, count) in best.items()}
    print(split, shares)
    assert max(shares.values()) <= MOST, shares
