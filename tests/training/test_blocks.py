from pathlib import Path

import pytest
from helpers import POLE, results, train

import canter
from canter.training import blocks
from canter.training.checkpoint import read_summary

FOLDER = Path("run/seed-0/blocks")
SETTINGS = {"steps": 6000, "hidden_sizes": 8, "replay_capacity": 20_000, "log_every": 1000}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "LARGE_BYTES", 300_000)  # Only the replay's observations.
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 16_000)  # A thousand rows.


def half_a_run():
    run = train("dqn", POLE, out="run", callback=lambda _, step, *__: step >= 2000, **SETTINGS)
    return canter.resume(run, callback=lambda *_: True, progress=False)


def hashes(run):
    return [*read_summary(run.path / "seed-0", print)["blocks"].values()][0]["hashes"]  # noqa: RUF015


def test_a_save_writes_only_what_changed_and_resumes_exactly():
    run = half_a_run()
    assert len(hashes(run)) == 20 and len(set(hashes(run))) == 5  # Empty blocks are one file.
    full = {name: (FOLDER / name).stat().st_mtime_ns for name in hashes(run)[:3]}
    canter.resume(run, progress=False)
    assert full == {name: (FOLDER / name).stat().st_mtime_ns for name in full}
    # Beside its own, only the block that the checkpoint before it had half filled.
    assert len([*FOLDER.iterdir()]) == len(set(hashes(run))) + 1
    whole = train("dqn", POLE, **SETTINGS)
    assert (results(run), hashes(run)) == (results(whole), hashes(whole))


def test_a_damaged_block_gives_way_to_the_checkpoint_before(capsys):
    run = half_a_run()
    (FOLDER / hashes(run)[3]).write_bytes(bytes(16_000))
    canter.resume(run, progress=False)
    assert "the checkpoint before it is used" in capsys.readouterr().err
    assert results(run) == results(train("dqn", POLE, **SETTINGS))


def test_a_missing_block_is_named():
    run = half_a_run()
    (FOLDER / hashes(run)[0]).unlink()
    with pytest.raises(canter.UsageError, match="Copy the run's whole folder"):
        canter.resume(run, progress=False)
