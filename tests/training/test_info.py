import csv
import json

import gymnasium
import numpy as np
import pytest
import toys
from helpers import command, results, tiny
from hypothesis import given
from hypothesis import strategies as st

import canter
from canter.envs.info import blank, fold, parse_fields
from canter.training.ledger import Ledger
from canter.training.loop import FIRST, LAST, Trace

FIELDS = ["clock", "clock:sum", "bonus", "length:sum"]
WANTED = {"clock": 3, "clock:sum": 6, "bonus": 7, "info_length": 1.5}


@pytest.mark.parametrize(
    ("env", "options"),
    [
        (toys.Ledgered, {}),
        (toys.Ledgered, {"env_workers": 1}),
        (toys.JaxLedgered(), {}),
        (
            lambda: gymnasium.wrappers.vector.ClipReward(
                gymnasium.vector.SyncVectorEnv([toys.Ledgered] * 4), 0, 9
            ),
            {},
        ),
    ],
)
@pytest.mark.slow
def test_fields_reach_every_log_and_evaluation(env, options):
    run = tiny(env, log_info=FIELDS, eval_every=500, **options)
    for log in (run.episodes(), run.metrics(), run.evals()):
        assert {name: set(log[name]) for name in WANTED} == {k: {x} for k, x in WANTED.items()}
        assert set(log["length"]) == {3}
    assert run.evaluations[0].info_means == {"clock": 3, "clock:sum": 6, "bonus": 7, "length": 1.5}


@pytest.mark.slow
def test_they_change_nothing_else_and_survive_a_resume():
    def train(**options):
        return tiny("shop:Shop-v0", steps=2000, **options)

    fields = ["fill_rate", "lost_sales:sum"]
    broken = train(log_info=fields, callback=lambda seed, step, *_: step > 700)
    canter.resume(broken, progress=False)
    assert results(broken) == results(train(log_info=fields))
    assert results(broken, logs=[]) == results(train(), logs=[])
    shown = json.loads(command("eval", str(broken.path), "--json").stdout)["info"]
    assert shown == {name: [x] for name, x in broken.evaluations[0].info_means.items()}
    with pytest.raises(canter.UsageError, match="log_info"):
        canter.resume(broken, log_info="fill_rate")


def test_a_name_stays_text_in_a_spreadsheet():
    run = tiny(toys.Ledgered, log_info=['=<b>x,"y'])
    with (run.path / "seed-0/episodes.csv").open() as file:
        assert next(csv.reader(file))[-1] == "'=<b>x,\"y"
    assert set(run.episodes()['=<b>x,"y']) == set(run.metrics()['=<b>x,"y']) == {1}


@pytest.mark.parametrize(
    ("env", "field", "message"),
    [
        (toys.Ledgered, "clok", "Did you mean clock"),
        (toys.JaxLedgered(), "clok", "Did you mean clock"),
        (toys.Ledgered, "clock:total", "name:sum"),
        (toys.Ledgered, "text", "make it one number"),
        (toys.Counter, "clock", "always empty"),
    ],
)
def test_a_wrong_field_is_refused_before_training(env, field, message, tmp_path):
    with pytest.raises(canter.UsageError, match=message):
        tiny(env, log_info=field)
    assert not any(tmp_path.iterdir())


def test_a_rare_field_may_be_absent():
    episodes = tiny(toys.Counter, log_info=["crash?", "fine?:sum"]).episodes()
    assert np.isnan(episodes["crash"]).all() and set(episodes["fine"]) == {0}


@given(st.integers(0, 2**32 - 1), st.sets(st.integers(1, 19)))
def test_values_are_the_same_wherever_chunks_end(seed, cuts):
    rng, fields = np.random.default_rng(seed), parse_fields(["a", "b:sum"])
    info = np.where(rng.random((20, 2, 2)) < 0.5, np.nan, rng.normal(size=(20, 2, 2)))
    flags, open_ones, wanted = np.zeros((20, 2), np.uint8), {}, []
    for t, i in np.ndindex(20, 2):
        if i not in open_ones:
            flags[t, i], open_ones[i] = FIRST, blank(fields)
            continue
        open_ones[i] = fold(fields, open_ones[i], info[t, i])
        if rng.random() < 0.3:
            flags[t, i] = LAST
            wanted.append(open_ones.pop(i))
    ledger, found = Ledger.empty(2), []
    for part in np.split(np.arange(20), sorted(cuts)):
        tables = np.zeros((len(part), 1, 2)), flags[part, None], np.zeros((len(part), 2, 0))
        found += list(ledger.add(Trace(len(part), *tables, {}, info[part, None]), fields).info)
        ledger = Ledger(**json.loads(json.dumps(ledger.to_json(), allow_nan=False)))
    np.testing.assert_array_equal(found, wanted)
