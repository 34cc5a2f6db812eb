import json
import runpy
from pathlib import Path

import pytest

from delta_world.cli.main import main
from delta_world.core.errors import UserError
from delta_world.core.formats import write_record
from delta_world.core.settings import Settings, load_settings
from delta_world.core.settings.schema import KEYS


@pytest.fixture
def config(tmp_path):
    def write(content, name="settings.yaml"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


def test_the_defaults_are_the_studys_recipe():
    settings = Settings()
    train = settings.train
    assert (train.steps, train.prompts, train.rollouts, train.clip, train.checkpoint_every) == (90, 8, 8, 0.2, 10)
    assert (settings.eval.every, settings.eval.per_family, settings.eval.samples) == (30, 40, 4)
    assert (settings.seed, settings.agent.temperature, train.kl_beta) == (42, 0.6, 0.01)


def test_each_source_overrides_only_what_it_names(config):
    preset = load_settings()
    settings = load_settings(
        "cpu", config("train: {steps: 3, prompts: 2}\nseed: 1"), ["train.steps=4", "train.steps=5"]
    )
    assert (settings.train.steps, settings.train.prompts, settings.seed) == (5, 2, 1)
    assert settings.train.learning_rate == preset.train.learning_rate != Settings().train.learning_rate


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_settings_type_decides_how_its_text_is_read(config, encoding):
    text = (
        "train:\r\n  learning_rate: 1e-6\r\n  steps: 010\r\nmodel.name: no\r\nworkspace:\r\n  cache: off\r\neval:\r\n"
    )
    settings = load_settings(config=config(text.encode(encoding)))
    assert (settings.train.learning_rate, settings.train.steps) == (1e-6, 10)
    assert (settings.model.name, settings.workspace.cache) == ("no", False)
    assert settings.eval == load_settings().eval


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("train.families", "A, E", ["A", "E"]),
        ("train.families", "[A, E]", ["A", "E"]),
        ("warm_start.left_out_kinds", "", []),
        ("workspace.url", "null", None),
        ("workspace.url", "http://127.0.0.1:1/?a=b#c", "http://127.0.0.1:1/?a=b#c"),
        ("workspace.cache", "false", False),
        ("model.name", "1.10", "1.10"),
        ("model.name", "'null'", "null"),
    ],
)
def test_overrides(key, text, value):
    section, name = key.split(".")
    assert load_settings(overrides=[f"{key}={text}"]).model_dump(mode="json")[section][name] == value


def test_stored_settings_work_as_a_config(tmp_path, config):
    settings = load_settings(overrides=["train.learning_rate=1e-7", "train.start=modèle 🙂", "train.families=E"])
    write_record(tmp_path / "stored.json", settings.model_dump(mode="json"))
    assert load_settings(config=tmp_path / "stored.json") == settings
    assert load_settings(config=config(json.dumps({"eval": {"every": 7}}, indent="\t"), "tabs.json")).eval.every == 7
    assert load_settings(config=config(json.dumps(settings.model_dump(mode="json")), "escaped.json")) == settings
    assert load_settings(config=config("# nothing\n")) == load_settings()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.step=3", r"no setting named 'train.step'. Did you mean train.steps\?"),
        ("trian.steps=3", r"no setting named 'trian.steps'. Did you mean train.steps\?"),
        ("temperature=1", r"Did you mean agent.temperature\?"),
        ("train.steps=many", "train.steps, 'many': it should be a valid integer"),
        ("train.steps=true", "train.steps, 'true'"),
        ("train.steps=1.5", "train.steps, '1.5'"),
        ("train.steps=-1", "greater than or equal to 0"),
        ("train.learning_rate=nan", "train.learning_rate, 'nan'"),
        ("train=3", "train is a group of settings"),
        ("train.families=[A", "train.families is not valid YAML"),
        ("train.steps", "KEY=VALUE"),
    ],
)
def test_a_bad_override_is_refused_by_name(override, message):
    with pytest.raises(UserError, match=message):
        load_settings(overrides=[override])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("seed: 1\nseed: 2", r"`seed` is given twice \(line 2\)"),
        ("train: [", "not valid YAML"),
        ("- 1", "key: value"),
        (b"seed: \xff", "not UTF-8"),
        ("format: 2", "has format 2"),
    ],
)
def test_a_bad_file_is_refused(config, content, message):
    with pytest.raises(UserError, match=message):
        load_settings(config=config(content))


def doubling(first, later):
    return "\n".join([f"a0: &a0 {first}", *(f"a{n + 1}: &a{n + 1} {later.replace('@', f'*a{n}')}" for n in range(12))])


AMBIGUOUS_OR_BOUNDLESS = {
    "nested, dotted": ("train: {steps: 40}\ntrain.steps: 5", "`train.steps` is given twice"),
    "dotted, nested": ('{"train.steps": 5, "train": {"steps": 40}}', "`train.steps` is given twice"),
    "deeper": ("guard: {rules.stall: warn}\nguard.rules: {stall: stop}", "`guard.rules.stall` is given twice"),
    "whole and part": ("nemo.policy.a: 1\nnemo: {policy: {a: {b: 2}}}", "`nemo.policy.a` is given twice"),
    "merged": ("train: {<<: {steps: 1, steps: 2}}", "`steps` is given twice"),
    "cycle": ("train: &a {steps: *a}", r"alias \*a is inside what it names \(line 1\)"),
    "cyclic list": ("train.families: &a [*a]", "inside what it names"),
    "cyclic merge": ("train: &a {<<: *a}", "inside what it names"),
    "exploding lists": (doubling("[x]", "[@, @, @]"), "aliases expand to more than"),
    "exploding merges": (doubling("{x: 1}", "{<<: [@, @, @]}"), "aliases expand to more than"),
    "deep aliases": (doubling("[x]", "[[[@]]]"), "nested more than 32 deep"),
    "deep lists": ("seed: " + "[" * 2000, "nested more than 32 deep"),
    "deep key": ('? "' + "a." * 2000 + 'a"\n: 1', "nested more than 32 deep"),
    "large": ("#" * 1_000_001, "larger than 1,000,000 bytes"),
    "tag": ("seed: !!int many", "does not fit its `!!` tag"),
}


@pytest.mark.parametrize(("content", "message"), AMBIGUOUS_OR_BOUNDLESS.values(), ids=AMBIGUOUS_OR_BOUNDLESS)
def test_an_ambiguous_or_boundless_file_is_refused(config, content, message):
    with pytest.raises(UserError, match=message):
        load_settings(config=config(content))


def test_a_value_is_held_to_the_same_rules_and_a_second_file_is_not_dropped(config, capsys):
    with pytest.raises(UserError, match=r"`guard\.rules\.stall` is given twice"):
        load_settings(overrides=["guard={rules.stall: warn, rules: {stall: stop}}"])
    assert main(["train", "--dry-run", f"--config={config('seed: 1', 'a.yaml')}", f"--config={config('')}"]) == 2
    assert "--config: it is given twice" in capsys.readouterr().err


def test_aliases_merges_and_both_spellings_of_a_section_are_read(config):
    text = "train: {<<: {steps: 1, prompts: 3}, steps: &n 7}\ntrain.rollouts: *n\neval:\neval.every: *n"
    settings = load_settings(config=config(text))
    assert (settings.train.steps, settings.train.prompts, settings.train.rollouts, settings.eval.every) == (7, 3, 7, 7)


def test_a_run_name_holds_no_control_character():
    assert load_settings(overrides=["sinks.run_name=é\x1b[2J\nb"]).sinks.run_name == r"é\x1b[2J\nb"


def test_an_unknown_preset_or_a_missing_file_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"no preset named 'tpu'.*cpu"):
        load_settings("tpu")
    with pytest.raises(UserError, match=r"absent\.yaml: No such file"):
        load_settings(config=tmp_path / "absent.yaml")


def test_marks_reach_a_field_a_section_and_part_of_a_section():
    free = {key.name for key in KEYS if key.may_change}
    assert {"train.steps", "eval.every", "engine.device", "workspace.url", "agent.concurrency"} <= free
    assert not {"arm", "seed", "train.learning_rate", "eval.samples", "agent.temperature"} & free


def test_the_reference_is_current():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "settings_reference.py"))
    assert [key.name for key in KEYS if not key.field.description] == []
    assert script["PAGE"].read_text(encoding="utf-8") == script["current_page"](), "run scripts/settings_reference.py"
