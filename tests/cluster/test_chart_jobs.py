"""The commands under `jobs`, and the teacher's."""

import json

import pytest
from charts import CPU, TAUGHT, gpus_of, render, template

from delta_world.cli.main import build_parser
from delta_world.cli.options import settings_from
from delta_world.core.settings import load_settings

POOL, EPISODES = "kubernetes://lab/delta-world-pool", "/runs/episodes/anthropic-claude-haiku-5-5.jsonl"
RECIPE = ("arm=echo-0.02", "settings.agent.temperature=0.3", "settings.warm_start.per_family=7")
PRICES = ("settings.api.input_price=1", "settings.api.output_price=5")
COMMANDS = {
    "teach": "teach,--teacher,solver,--out,mine.jsonl",
    "sft": "sft,--episodes,mine.jsonl,--out,s0",
    "pilot": "pilot,--out,pilot",
    "study": "study,--out,study",
    "eval": "eval,run,--split,dev",
    "claude": "eval,anthropic:claude-haiku-5-5,--split,dev,--out,claude",
    "gpt": "teach,--teacher=openai:gpt,--out,gpt.jsonl",
    "compare": "compare,run,other",
    "audit": "audit,run",
}
ALL = (*TAUGHT, *RECIPE, "secrets.openai=gpt", *(f"jobs.{name}.args={{{args}}}" for name, args in COMMANDS.items()))


def jobs_of(rendered):
    """By their names in the values."""
    labelled = [(job["metadata"]["labels"], job) for job in rendered.all("Job")]
    return {labels.get("delta-world/job", labels["app.kubernetes.io/component"]): job for labels, job in labelled}


def container_of(job):
    return job["spec"]["template"]["spec"]["containers"][0]


def config_of(rendered, name, tmp_path):
    wanted = jobs_of(rendered)[name]["metadata"]["name"]
    [config] = [config for config in rendered.all("ConfigMap") if config["metadata"]["name"] == wanted]
    (tmp_path / name).write_text(config["data"]["settings.yaml"])
    return tmp_path / name


def parsed(rendered, name, tmp_path):
    arguments = build_parser().parse_args(container_of(jobs_of(rendered)[name])["args"])
    if getattr(arguments, "config", None):
        arguments.config = config_of(rendered, name, tmp_path)
    return arguments


def awaited(rendered):
    jobs = jobs_of(rendered)
    names = {job["metadata"]["name"]: name for name, job in jobs.items()}
    waits = {}
    for name, job in jobs.items():
        noted = job["metadata"].get("annotations", {}).get("delta-world/after", "").split()
        assert noted == [arg for c in job["spec"]["template"]["spec"].get("initContainers", []) for arg in c["args"]]
        waits |= {name: [names[other] for other in noted]} if noted else {}
    return waits


@pytest.mark.parametrize("name", [*COMMANDS, "teacher"])
def test_each_command_accepts_its_arguments_and_has_the_pool(name, tmp_path):
    arguments = parsed(render(*ALL), name, tmp_path)
    if name == "compare":
        assert container_of(jobs_of(render(*ALL))[name])["args"] == COMMANDS[name].split(",")
    else:
        settings = load_settings(config=arguments.config)
        assert (settings.workspace.url, settings.nemo.placement) == (POOL, "colocated")


@pytest.mark.parametrize("name", ["sft", "pilot", "study"])
def test_a_command_that_makes_an_s0_has_the_releases_recipe_and_episodes(name, tmp_path):
    settings = settings_from(parsed(render(*ALL), name, tmp_path))
    assert (settings.engine.name, settings.agent.temperature, settings.warm_start.per_family) == ("nemo", 0.3, 7)
    assert list(map(str, settings.warm_start.episodes)) == [EPISODES]


def test_eval_keeps_a_runs_own_recipe_and_takes_this_releases_pool(tmp_path):
    other = ["arm=grpo-kl", "seed=7", "agent.temperature=0.9", "workspace.url=kubernetes://lab/gone-pool"]
    stored = load_settings("h200", overrides=[*other, "nemo.placement=own_node"])
    arguments = parsed(render(*ALL), "eval", tmp_path)
    assert arguments.preset is None
    settings = load_settings(config=arguments.config, base=stored.model_dump(mode="json"))
    assert (settings.workspace.url, settings.nemo.placement) == (POOL, "colocated")
    site = {"workspace", "nemo", "api"}
    assert settings.model_dump(exclude=site) == stored.model_dump(exclude=site)


@pytest.mark.parametrize("target", ["hf:org/model", "s0,--preset,h200"])
def test_eval_of_what_is_not_a_run_takes_the_releases_recipe(target, tmp_path):
    settings = settings_from(parsed(render(*RECIPE, f"jobs.eval.args={{eval,{target}}}"), "eval", tmp_path))
    assert (settings.engine.name, settings.agent.temperature) == ("nemo", 0.3)


def test_only_commands_that_open_a_model_take_gpus_and_the_trainers_resources():
    jobs = jobs_of(render(*ALL))
    holding = {name for name, job in jobs.items() if gpus_of(job["spec"]["template"])}
    assert holding == {"trainer", "sampler", "sft", "pilot", "study", "eval"}
    assert holding == {n for n, job in jobs.items() if job["metadata"]["labels"]["delta-world/holds-gpu"] == "true"}
    assert container_of(jobs["eval"])["resources"] == container_of(jobs["trainer"])["resources"]
    for values in (["jobs.eval.gpus=0"], [CPU]):
        assert gpus_of(jobs_of(render("jobs.eval.args={eval,run}", *values))["eval"]["spec"]["template"]) == 0


def test_an_apis_key_reaches_only_the_pods_that_call_it():
    rendered = render(*ALL, "monitoring.bundled=true")
    for variable, callers in {"ANTHROPIC_API_KEY": {"teacher", "claude"}, "OPENAI_API_KEY": {"gpt"}}.items():
        holders = [item for item in rendered if variable in json.dumps(item)]
        assert {item["metadata"]["labels"].get("delta-world/job") for item in holders} == callers
        for holder in holders:
            [entry] = [entry for entry in container_of(holder)["env"] if entry["name"] == variable]
            assert entry["valueFrom"]["secretKeyRef"]["key"] == variable


def test_the_trainer_waits_for_the_teachers_file_and_never_calls_the_api(tmp_path):
    rendered = render(*ALL)
    teaching, trainer = (
        parsed(rendered, "teacher", tmp_path),
        load_settings(config=config_of(rendered, "trainer", tmp_path)),
    )
    assert (teaching.teacher, str(teaching.out)) == ("anthropic:claude-haiku-5-5", EPISODES)
    assert (settings_from(teaching).warm_start.per_family, settings_from(teaching).api.max_dollars) == (7, 5)
    assert (trainer.warm_start.teacher, trainer.warm_start.episodes) == ("solver", (teaching.out,))
    assert awaited(rendered) == {name: ["teacher"] for name in ("trainer", "sft", "pilot", "study")}


@pytest.mark.parametrize("values", [(), (*TAUGHT, "start=other")])
def test_the_solver_and_a_given_s0_need_no_teachers_job(values):
    assert set(jobs_of(render(*values))) == {"trainer", "sampler"} and awaited(render(*values)) == {}


@pytest.mark.parametrize(
    ("value", "replaced"),
    [("arm=grpo-kl,seed=1,steps=3", False), ("settings.api.max_dollars=9", True), ("trainer.attempt=2", True)],
)
def test_the_teachers_job_is_replaced_only_to_resume_it(value, replaced):
    before, after = (jobs_of(render(*TAUGHT, *more))["teacher"]["metadata"]["name"] for more in ([], [value]))
    assert (before != after) == replaced


def test_a_server_of_ones_own_needs_no_key_and_no_cap():
    rendered = render(CPU, "teacher=openai:org/model", "settings.api.base_url=http://vllm:8000/v1")
    assert "--out=/runs/episodes/openai-org-model.jsonl" in container_of(jobs_of(rendered)["teacher"])["args"]
    assert "API_KEY" not in json.dumps(rendered) and rendered.all("Deployment", "watchdog")


def test_a_command_waits_for_those_it_names_and_is_replaced_with_them():
    chain = (CPU, "jobs.a.args={eval,run},jobs.a.after={trainer}", "jobs.b.args={compare,run,other},jobs.b.after={a}")
    rendered, longer = render(*chain), render(*chain, "steps=50")
    assert awaited(rendered) == {"a": ["trainer"], "b": ["a"]} and rendered.all("Deployment", "watchdog")
    names = {name: job["metadata"]["name"] for name, job in jobs_of(rendered).items()}
    assert not set(names.values()) & {job["metadata"]["name"] for job in longer.all("Job")}
    [rule] = [rule for rule in rendered.one("Role", "trainer")["rules"] if rule["resources"] == ["jobs"]]
    assert (rule["verbs"], set(rule["resourceNames"])) == (["get"], {names["trainer"], names["a"]})


def test_a_large_number_in_a_file_of_values_is_passed_as_written(tmp_path):
    (tmp_path / "values.yaml").write_text("jobs: {one: {args: [train, --seed, 12345678]}}")
    assert render(f"--values={tmp_path / 'values.yaml'}").container("command")["args"][-1] == "12345678"


@pytest.mark.parametrize(
    ("values", "told"),
    [
        (["teacher=claude"], "teacher"),
        (["teacher=anthropic:m"], "The teacher needs a key. Put ANTHROPIC_API_KEY in a Secret"),
        (["teacher=openai:m", "secrets.anthropic=k"], "secrets.openai"),
        (["teacher=openai:m", "secrets.teacher=k", *PRICES], "Set settings.api.max_dollars"),
        (["teacher=openai:m", "secrets.openai=k", "settings.api.max_dollars=5"], "needs settings.api.input_price"),
        (["jobs.a.args={eval,anthropic:m}"], "jobs.a needs a key"),
        (["jobs.a.args={teach,--set,warm_start.teacher=openai:m}"], "jobs.a needs a key"),
        ([*TAUGHT, "jobs.a.args={eval,anthropic:m,--set,api.max_dollars=null}"], "jobs.a calls a paid API"),
        ([*TAUGHT, "settings.warm_start.episodes={mine.jsonl}"], "either"),
        ([*TAUGHT, "jobs.teacher.args={solve}"], "another name"),
        (["jobs.a.args={solve},jobs.a.after={b}"], "jobs.a.after names b"),
        (["jobs.a.args={solve},jobs.a.after={b},jobs.b.args={solve},jobs.b.after={a}"], "each other: a, b, a"),
    ],
)
def test_what_would_fail_later_fails_at_install(values, told):
    done = template(*values)
    assert done.returncode != 0 and told in done.stderr


@pytest.mark.parametrize(
    ("values", "tasksets"),
    [((), ("operations", "study")), (("tasksets={study}",), ("study",)), ((CPU,), ("study",))],
)
def test_the_trainer_the_teacher_the_commands_and_the_test_have_the_same_task_sets(values, tasksets, tmp_path):
    rendered = render(*TAUGHT, "jobs.solve.args={solve}", *values)
    trainer = load_settings(rendered.option("trainer", "preset"), config_of(rendered, "trainer", tmp_path))
    test = build_parser().parse_args(rendered.container("test")["args"][0].split()[1:])
    commands = [test, *(parsed(rendered, name, tmp_path) for name in ("teacher", "solve"))]
    assert [settings.tasksets for settings in (trainer, *map(settings_from, commands))] == [tasksets] * 4
    assert "tasksets" in template("tasksets={ops}").stderr
