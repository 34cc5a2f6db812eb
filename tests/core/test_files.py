import os
import stat

import numpy as np
import pytest
from rollouts import rollout
from safetensors.numpy import save_file

from delta_world.core.errors import UserError
from delta_world.core.files import atomic_file, atomic_folder, write_text
from delta_world.core.formats import append_to_log, read_log, read_record, read_rollouts, write_rollouts


def test_a_failed_write_leaves_the_old_file(tmp_path):
    write_text(tmp_path / "file", "old")
    with pytest.raises(KeyboardInterrupt), atomic_file(tmp_path / "file") as partial:
        partial.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_folder_is_replaced_whole_or_not_at_all(tmp_path):
    write_text(tmp_path / "model" / "old", "")
    with pytest.raises(KeyboardInterrupt), atomic_folder(tmp_path / "model") as partial:
        (partial / "half").touch()
        raise KeyboardInterrupt
    assert [path.name for path in tmp_path.rglob("*")] == ["model", "old"]
    with atomic_folder(tmp_path / "model") as partial:
        (partial / "new").touch()
    assert [path.name for path in tmp_path.rglob("*")] == ["model", "new"]


def test_a_log_ignores_a_line_cut_short_and_names_a_damaged_one(tmp_path):
    log = tmp_path / "log.jsonl"
    append_to_log(log, {"step": 1})
    log.write_text(log.read_text() + '{"format": 1, "st')
    assert read_log(log) == [{"step": 1}]
    log.write_text(log.read_text() + "\n")
    with pytest.raises(UserError, match=r"Line 2 of .* is damaged"):
        read_log(log)


def test_an_unknown_format_is_refused(tmp_path):
    (tmp_path / "record.json").write_text('{"format": 2}')
    with pytest.raises(UserError, match="has format 2"):
        read_record(tmp_path / "record.json")


def test_rollouts_come_back_as_stored(tmp_path):
    said = [{"role": "assistant", "content": "é\n\u2028\ud800"}]
    groups = [[rollout(1.0, "PAFOHA", messages=said), rollout(None, "", retries=2)], [rollout(0.0)]]
    write_rollouts(tmp_path / "step.jsonl.gz", groups)
    assert list(read_rollouts(tmp_path / "step.jsonl.gz")) == [(0, groups[0][0]), (0, groups[0][1]), (1, groups[1][0])]


@pytest.mark.parametrize("umask", [0o022, 0o002, 0o077])
def test_all_of_a_folder_follows_the_umask(tmp_path, umask):
    (tmp_path / "outside").touch(0o400)
    earlier = os.umask(umask)
    try:
        with atomic_folder(tmp_path / "model") as partial:
            save_file({"weight": np.zeros(1)}, partial / "model.safetensors")
            (partial / "inner").mkdir(0o700)
            (partial / "inner" / "copied").touch()
            (partial / "inner" / "copied").chmod(0o644)
            (partial / "link").symlink_to(tmp_path / "outside")
    finally:
        os.umask(earlier)
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*") if not path.is_symlink()}
    file, folder = 0o666 & ~umask, 0o777 & ~umask
    assert modes == {"model": folder, "inner": folder, "model.safetensors": file, "copied": file, "outside": 0o400}


def test_rollouts_that_are_cut_off_are_refused_by_their_file(tmp_path):
    path = tmp_path / "step.jsonl.gz"
    write_rollouts(path, [[rollout(1.0)]])
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(UserError, match=r"step\.jsonl\.gz is missing or damaged"):
        list(read_rollouts(path))
