"""What `diagnose` makes of counts, and what it refuses. tests/vllm_server runs it."""

import numpy as np
import pytest
from vllm_stand_in import proxy_python

from delta_world.cli.main import main
from delta_world.core.errors import UserError
from delta_world.preflight.diagnose import in_subprocess, table
from delta_world.preflight.diagnose.verdict import STUDY_ROWS, Result, Row, Step, interval, judge, parse_row

# The study gives totals. Only for the third row does it say which steps they fell in.
STUDY = [(33, 8), (265, 8), (13, 4), (0, 4), (177, 4), (102, 4), (0, 4)]
SECONDS = [90, 110, 100, 80, 120, 130, 160]


def result(number, counts, failure=None):
    return Result(number, STUDY_ROWS[number - 1], [Step(64, count, SECONDS[number - 1]) for count in counts], failure)


def spread(total, steps):
    return [total // steps + (step < total % steps) for step in range(steps)]


def packed(total, steps):
    return [min(64, max(0, total - 64 * step)) for step in range(steps)]


def under(*corrupt, counts=(9, 0, 30, 12)):
    return [result(number, counts if number in corrupt else [0] * 4) for number in range(1, 8)]


def verdicts(diagnosis, wanted):
    return [verdict.result.number for verdict in diagnosis.verdicts if verdict.verdict == wanted]


@pytest.mark.parametrize("share_out", [spread, packed])
def test_the_studys_counts_lead_to_eager_mode(share_out):
    diagnosis = judge([result(number, share_out(*counts)) for number, counts in enumerate(STUDY, 1)])
    assert (verdicts(diagnosis, "corrupt"), verdicts(diagnosis, "inconclusive")) == ([1, 2, 3, 5, 6], [4])
    assert diagnosis.recommended.row == Row(prefix_caching=False, prefill_chunk=2048, graphs="off")
    text = table.conclusion(diagnosis)
    assert "follows sampler.eager=false" in text and "--set sampler.eager=true" in text
    assert "Row 4 is inconclusive" in text and "--row 4 --steps 35" in text


def test_a_suspect_row_is_cleared_by_enough_steps_of_its_own():
    for steps, best in ((34, 7), (35, 4)):
        results = under(1, 2, 3, 5, 6)
        results[3] = result(4, [0] * steps)
        assert judge(results).recommended.number == best


@pytest.mark.parametrize(
    ("corrupt", "cause", "best"),
    [
        ((1, 4), "sampler.prefix_caching=true", 3),
        ((3, 4), "sampler.prefill_chunk=8192", 2),
        ((5,), "sampler.graphs=decode_only", 3),
        ((6,), "sampler.graphs=eager_backend", 3),
        ((1, 2, 3, 4), "sampler.graphs=on", 7),
        ((1, 2, 3, 4, 5, 6), "sampler.eager=false", 7),
        ((7,), "sampler.eager=true", 3),
    ],
)
def test_each_setting_can_be_singled_out(corrupt, cause, best):
    diagnosis = judge(under(*corrupt))
    assert (diagnosis.causes, diagnosis.recommended.number) == ([cause], best)


@pytest.mark.parametrize("results", [under(5, counts=(3, 0, 0, 0)), under(3, counts=(13, 0, 0, 0)), under(1, 2, 5, 6)])
def test_corruption_that_luck_may_have_confined_clears_no_row_with_graphs(results):
    diagnosis = judge(results)
    assert "sampler.eager=false" in diagnosis.causes and verdicts(diagnosis, "clean") == [7]


def test_with_no_corruption_a_risk_still_needs_enough_steps():
    diagnosis = judge(under())
    assert (verdicts(diagnosis, "inconclusive"), diagnosis.recommended.number) == ([1, 4], 3)
    assert diagnosis.verdicts[3].steps_to_settle == 8
    assert judge([*under()[:3], result(4, [0] * 8)]).recommended.number == 4
    assert judge([result(4, [0] * 4), result(7, [0] * 4)]).recommended.number == 7


def test_corruption_everywhere_recommends_nothing():
    diagnosis = judge(under(*range(1, 8)))
    assert (diagnosis.causes, diagnosis.recommended) == ([], None)
    assert "No row is clean" in table.conclusion(diagnosis)


def test_a_row_that_crashed_is_never_recommended_and_its_corruption_counts():
    diagnosis = judge([result(1, [5], "it died"), result(2, [], "it died"), result(3, []), result(7, [0], "it died")])
    assert [verdict.verdict for verdict in diagnosis.verdicts] == ["corrupt", "crashed", "crashed"]
    assert diagnosis.recommended is None
    assert table.row_line(table.row_record(diagnosis.verdicts[1])).split()[4:] == ["-"] * 6 + ["crashed"]


def test_the_interval_holds_when_whole_batches_go_bad():
    assert interval(0, 4) == pytest.approx((0, 0.49), abs=0.005)
    bad = np.random.default_rng(0).random((400, 4)) < 0.25
    intervals = [result(3, (64 * batches).tolist()).interval for batches in bad]
    assert np.mean([low <= 0.25 <= high for low, high in intervals]) > 0.9


def test_a_step_time_leaves_out_the_first_step_of_each_process():
    steps = [Step(64, 0, 300, first=True), Step(64, 0, 10), Step(64, 0, 280, first=True)]
    assert Result(7, STUDY_ROWS[6], steps).step_s == 10


def test_rows_by_number_or_by_settings():
    assert parse_row("5") == parse_row("eager=false, sampler.graphs=decode_only") == STUDY_ROWS[4]
    assert parse_row("prefill_chunk=512") == Row(False, 512, "off")
    for text, message in {"8": "1 to 7", "url=x": "1 to 7", "graphs=on": "eager=false too", "eager=2": "eager"}.items():
        with pytest.raises(UserError, match=message):
            parse_row(text)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "would not use vLLM"),
        (["--set=sampler.url=http://127.0.0.1:1"], "cannot be changed"),
        (["--set=sampler.python=/no/such/python"], "not a program"),
        (["--preset=h200", "--start=/no/such/model"], "does not exist"),
        (["--preset=h200", "--set=nemo.policy.generation.vllm_cfg.enforce_eager=false"], "win over each row"),
        (["--steps=0"], "1 or more"),
    ],
)
def test_a_refused_diagnosis_leaves_nothing(tmp_path, capsys, arguments, message):
    assert main(["diagnose", f"--out={tmp_path / 'out'}", *arguments]) == 2
    assert message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


def test_a_folder_that_holds_something_else_is_refused(tmp_path, capsys):
    python = proxy_python(tmp_path, "")
    assert main(["diagnose", f"--set=sampler.python={python}", f"--out={tmp_path}"]) == 2
    assert "holds no diagnosis" in capsys.readouterr().err


async def test_a_subprocess_gives_its_status_and_its_output(tmp_path):
    assert await in_subprocess({}, "row-1-1", ["train", "--arm=nonsense", "--dry-run"], tmp_path / "log") == 2
    assert "nonsense" in (tmp_path / "log").read_text()
