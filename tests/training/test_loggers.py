import json

import numpy as np
import pytest
from helpers import results, tiny
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import canter
from canter.training import loggers


def broken_and_resumed(logger):
    """Seed 1 stops between two rows, and seed 0 does not stop."""
    run = tiny(
        steps=3000,
        seeds=2,
        eval_every=1000,
        loggers=logger,
        callback=lambda seed, step, *_: seed == 1 and step > 1500,
    )
    return canter.resume(run, progress=False)


def test_tensorboard_has_each_seeds_rows_once():
    run = broken_and_resumed("tensorboard")
    for seed in run.seeds:
        events = EventAccumulator(str(run.path / f"seed-{seed}/tensorboard")).Reload()
        for tag, log in (("train/entropy", run.metrics(seed)), ("eval/return", run.evals(seed))):
            assert [x.step for x in events.Scalars(tag)] == log["step"].tolist()
            assert [x.value for x in events.Scalars(tag)] == pytest.approx(log[tag.split("/")[1]])


@pytest.mark.slow
def test_wandb_has_a_run_for_each_seed_with_its_rows_once(monkeypatch, tmp_path):
    for name, value in {
        "MODE": "offline",
        "ERROR_REPORTING": "false",
        "CONFIG_DIR": tmp_path,
        "CACHE_DIR": tmp_path,
    }.items():
        monkeypatch.setenv(f"WANDB_{name}", str(value))
    from wandb.proto.wandb_internal_pb2 import Record

    def records(path):
        """W&B's file is LevelDB's log: blocks of 32 kB, which hold records in pieces."""
        data, place, whole = path.read_bytes(), 7, b""
        while (
            place := place if -place % 2**15 >= 7 or not place % 2**15 else place + -place % 2**15
        ) < len(data):
            size, kind = int.from_bytes(data[place + 4 : place + 6], "little"), data[place + 6]
            whole, place = whole + data[place + 7 : place + 7 + size], place + 7 + size
            if kind in (1, 4):
                yield Record.FromString(whole)
                whole = b""

    run, ids = broken_and_resumed("wandb"), set()
    for seed in run.seeds:
        files = sorted(
            run.path.glob(f"seed-{seed}/wandb/offline-*/*.wandb"),
            key=lambda x: x.stat().st_mtime_ns,
        )
        ids |= {path.name for path in files}
        rows = [
            {x.key or x.nested_key[0]: json.loads(x.value_json) for x in record.history.item}
            for path in files
            for record in records(path)
        ]
        sent = np.array([(x["train/step"], x["train/entropy"]) for x in rows if "train/step" in x])
        assert sent.T.tolist() == [run.metrics(seed)[name].tolist() for name in ("step", "entropy")]
    assert len(ids) == 2


def test_a_failing_logger_never_ends_a_run(monkeypatch, capsys):
    def fail(*_):
        raise OSError("the share is gone")

    monkeypatch.setattr(loggers.TensorBoard, "write", fail)
    assert results(tiny(loggers="tensorboard")) == results(tiny())
    assert capsys.readouterr().err.count("the share is gone") == 1
