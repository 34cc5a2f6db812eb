"""What every family of `operations` promises. `scripts/check_tasks.py` plays many more instances."""

import re
from string import Formatter

import pytest
from operation_cases import operation_of
from task_cases import Case, submit, together, wrong_verdicts

from delta_world.rollout.solver_policy import demonstrate
from delta_world.tasks import FAMILIES, TASKSETS, get_task, task_ids
from delta_world.tasks.draw import Draw
from delta_world.tasks.engineer import Engineer
from delta_world.tasks.lakehouse import Lakehouse
from delta_world.tasks.lakehouse.domains import DOMAINS, INVENTED, invented, of_split
from delta_world.tasks.lakehouse.values import COMMON

OPERATIONS = TASKSETS["operations"]
each_family = pytest.mark.parametrize("name", OPERATIONS)


@each_family
def test_a_family_has_causes_levels_and_wordings(name):
    operation = operation_of(name)
    assert len(operation.causes) >= 3 and set(FAMILIES[name].levels.values()) == {1, 2, 3}
    assert len(set(operation.requests)) >= 12 and len(set(operation.rules)) >= 3
    seen, unseen = (set(map(frozenset, own)) for own in (operation.combinations, operation.unseen_combinations))
    assert seen and unseen and not seen & unseen
    assert all(len(causes) > 1 and causes <= operation.causes.keys() for causes in seen | unseen)


@each_family
@pytest.mark.parametrize("hard", [False, True])
def test_one_prompt_stands_over_all_the_causes(name, hard):
    family = FAMILIES[name]
    for seed in range(2):
        instances = [family.generate(Draw(str(seed), seed), kind, hard) for kind in family.kinds]
        assert len({(own.wording, *own.stated.items()) for own in instances}) == 1
        assert len({repr(own.fixture) for own in instances}) == len(instances)
        for fixture in (own.fixture for own in instances):
            assert 4 <= len(fixture.tables) + len(fixture.views) <= 12
            assert all(5 <= len({column.name for column in table.columns}) <= 40 for table in fixture.tables)


@each_family
def test_the_solver_is_told_only_what_every_wording_states(name):
    operation, stated = operation_of(name), get_task(f"dev/{name}/0")._instance.stated
    for hard in (False, True):
        for request in of_split(operation.requests, hard):
            for rules in of_split(operation.rules, hard):
                assert {field for _, field, _, _ in Formatter().parse(request + rules) if field} == set(stated)


def test_the_hard_split_has_businesses_and_wordings_of_its_own():
    def drawn(hard):
        lakes = [Lakehouse(Draw(str(seed)), hard) for seed in range(120)]
        return {lake.domain.name for lake in lakes}, {lake.name("core", "").split(".")[1] for lake in lakes}

    (seen, seen_schemas), (unseen, unseen_schemas) = drawn(False), drawn(True)
    assert (len(DOMAINS), len(seen - {"invented"}), len(unseen)) == (12, 8, 4)
    assert not seen & unseen and not seen_schemas & unseen_schemas

    def paragraphs(split):
        wordings = (get_task(task)._instance.wording for task in task_ids(split, ["undo_write"], 20))
        return {paragraph for wording in wordings for paragraph in wording.split("\n\n")}

    assert not paragraphs("train") & paragraphs("test-ood-hard")


def test_half_the_businesses_have_names_that_cannot_be_recalled():
    domains = [Lakehouse(Draw(str(seed)), False).domain for seed in range(100)]
    columns = [domain.facts.columns["amount"] for domain in domains if domain.name == "invented"]
    assert 40 <= len(columns) <= 60 and len(set(columns)) >= 0.9 * len(columns)


def test_an_invented_business_has_no_word_of_the_hard_split_and_no_name_twice():
    def words(thing):
        return set(re.findall("[a-z]+", repr(thing)))

    own = words(list(INVENTED.values())) - words(of_split(DOMAINS, False))
    assert not {word + ending for word in own for ending in ("", "s")} & words(of_split(DOMAINS, True))
    for seed in range(300):
        domain = invented(Draw(str(seed)))
        entities = domain.facts, domain.parties, domain.items
        columns = [*domain.extra, *COMMON, *(name for entity in entities for name in entity.columns.values())]
        tables = [*domain.others, *(entity.plural for entity in entities)]
        assert len(set(columns)) == len(columns) and len(set(tables)) == len(tables)


def test_no_business_has_a_name_for_which_spark_would_hide_a_constraint():
    businesses = repr([DOMAINS, INVENTED, COMMON, *(invented(Draw(str(seed))) for seed in range(300))])
    # The defaults of spark.redaction.regex and spark.sql.redaction.options.regex.
    assert not re.findall(r"(?i)\w*(?:secret|password|token|access[.]?key|url)\w*", businesses)


def test_the_solver_sometimes_slips_and_then_reads_on():
    query, slipped = "SELECT a, count(*) FROM workspace.s.orders GROUP BY a", 0
    for seed in range(120):
        read = Engineer({"seed": str(seed)}).query(query)
        if next(read).arguments["query"] != query:
            slipped += 1
            assert read.send("Error: a mistake").arguments["query"] == query
    assert 3 <= slipped <= 25


@each_family
async def test_the_solver_passes_each_kind_and_doing_nothing_does_not(name, environment):
    family = FAMILIES[name]
    *single, _ = task_ids("dev", [name], len(family.kinds))
    tasks = [*single, f"test-ood-hard/{name}/{len(single)}"]
    episodes = await together(demonstrate(environment, task) for task in tasks)
    assert [episode.verdict.reason for episode in episodes if episode.verdict.reward != 1] == []
    assert max(len(episode.calls) for episode in episodes) <= 16
    queries = " ".join(call.arguments.get("query", "") for episode in episodes for call, _ in episode.calls)
    assert [habit for habit, pattern in family.habits.items() if not re.search(pattern, queries)] == []
    assert await wrong_verdicts(environment, [Case(task, task, [submit("")], "") for task in tasks]) == {}
