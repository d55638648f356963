import json
import signal
import subprocess
from pathlib import Path

import gymnasium
import pytest
import tomli_w
import toys
from fragile import Fragile
from helpers import COMMAND, POLE, TINY, command, results, tiny, wait_for

import canter
from canter.agents.registry import BUILT_IN
from canter.sweeping.design import folder_name
from canter.training import program

BASE = {"env": POLE, "steps": 1000, **TINY}
RATES = {"learning_rate": [1e-5, 0.01]}


def sweep(out="sweep", **content):
    return canter.sweep(BASE | content, out=out, progress=False)


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).glob("*/seed-*/*")}


def test_each_trial_is_the_run_that_train_makes_and_the_winner_is_scored_afresh():
    found = sweep(grid=RATES, seeds=2, steps=4000)
    assert [x.name for x in found.trials] == ["learning_rate=0.01", "learning_rate=1e-05"]
    alone = tiny(learning_rate=0.01, seeds=5, steps=4000)
    assert results("sweep/learning_rate=0.01", 1) == results(alone, 1)
    [winner] = found.winners
    assert found.trials[0].returns + winner["fresh_returns"] == alone.returns
    assert results(canter.train(config=winner["config"], progress=False)) == results(alone)
    page = canter.report("sweep").html()
    assert "What learning_rate did" in page and "fresh seeds" in page


def test_numbers_share_one_program():
    sweep("first", grid=RATES)
    before = program._compile.cache_info().misses
    sweep(grid={"learning_rate": [0.002, 0.003], "discount": [0.9, 0.5]})
    assert program._compile.cache_info().misses == before


def test_running_again_repeats_nothing_and_a_grid_may_grow():
    sweep(grid=RATES)
    before = stamps("sweep")
    assert len(sweep(grid={"learning_rate": [0.003, "1e-2", 1e-5]}).trials) == 3
    assert before.items() < stamps("sweep").items()
    with pytest.raises(canter.UsageError, match="steps was 1000, and now it is 2000"):
        sweep(grid=RATES, steps=2000)
    with pytest.raises(canter.UsageError, match="can only grow"):
        sweep(grid=RATES, checkpoint_every=5)


def test_the_parts_of_an_array_add_up_to_the_whole():
    for part in ("1/3", "2/3", "3/3"):
        sweep(grid=RATES, part=part)
    before = stamps("sweep")
    assert sweep(grid=RATES).winners[0]["fresh_returns"] and stamps("sweep") == before


def test_a_diverged_trial_is_recorded_and_the_rest_go_on():
    found = sweep(grid={"learning_rate": [1e30, 0.01]})
    assert [x.state for x in found.trials] == ["done", "failed"]
    assert (
        "diverged" in found.trials[1].error and "diverged" in Path("sweep/ranking.csv").read_text()
    )
    with pytest.raises(canter.TrainingError, match=r"Every trial failed.*diverged"):
        sweep("other", learning_rate=1e30)


@pytest.mark.slow
def test_exceptions_and_crashes_cost_only_their_own_trials():
    content = {"env": Fragile, "grid": {"env_args": {"fault": ["raises", "crashes", "none"]}}}
    errors = {x.name: x.error for x in sweep(**content).trials}
    assert errors["fault=none"] == "" and "died 4 times" in errors["fault=crashes"]
    assert "Traceback" in errors["fault=raises"] and "no such shelf" in errors["fault=raises"]
    Path("mended").touch()
    assert len(sweep(**content).best) == 1
    assert len(sweep(**content, retry_failed=True).best) == 2
    assert len(list(Path("sweep").glob("best-*.toml"))) == 2


def test_a_search_prunes_and_does_not_depend_on_its_workers_or_on_pauses():
    space = {"learning_rate": {"low": 1e-6, "high": 0.03, "log": True}, "discount": [0.9, 0.99]}
    whole = sweep("whole", search={"trials": 12, **space}, workers=1, steps=2000)
    sweep(search={"trials": 8, **space}, workers=3, steps=2000)
    assert sweep(search={"trials": 12, **space}, workers=2, steps=2000).trials == whole.trials
    pruned = [x for x in whole.trials if x.state == "pruned"]
    assert pruned and all(
        canter.load_run(f"whole/{x.name}").metrics()["step"][-1] < 2000 for x in pruned
    )
    assert whole.trials[0].settings["learning_rate"] > 1e-3


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_algorithm_has_a_search_space_of_numbers_that_share_a_program(name):
    kind = BUILT_IN[name]
    space = {k: x for k, x in kind.search_space.items() if k != "discount" or name != "bc"}
    for key, options in space.items():
        field = kind.fields()[key]
        values = options if isinstance(options, list) else [options["low"], options["high"]]
        assert field.traced and [field.convert(x) for x in values] == values


def test_a_search_needs_only_an_environment_and_a_budget():
    defaults, other = sorted(sweep(discount=0.9, search={"trials": 2}).trials, key=lambda x: x.name)
    assert defaults.settings == {}
    assert "learning_rate" in other.settings and "discount" not in other.settings


@pytest.mark.slow
def test_workers_see_what_the_program_registered_and_changed(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Mine-v0", toys.Steady, kwargs={"reward": 2.0})
    monkeypatch.setitem(gymnasium.registry, "Mine-v0", spec)
    found = sweep(env="Mine-v0", search={"trials": 2, "env_args.terminated": [True, False]})
    assert [x.score for x in found.trials] == [10, 10] and len(found.winners) == 1
    monkeypatch.setattr(toys.Steady, "move", lambda self, action: (7.0, True, False))
    assert sweep("changed", env="Mine-v0").trials[0].score == 7


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"grid": {"learning_rat": [1]}}, "Did you mean learning_rate"),
        ({"grid": {"learning_rate": [0.1, -1]}}, "With learning_rate = -1"),
        ({"grid": {"learning_rate": [0.001, "1e-3"]}}, "twice"),
        ({"grid": {"learning_rate": 0.1}}, "takes a list"),
        ({"grid": {"epochs": [1, 2]}}, "two places"),
        ({"grid": {"seed": [1, 2]}}, "seeds = 5"),
        ({"grid": {k: list(range(100)) for k in "abcdefg"}}, "the most is 10,000"),
        ({"learning_rate": [0.1, 0.2]}, "finite number"),
        ({"env": [POLE, "CartPool-v1"]}, "With env = CartPool-v1"),
        ({"algorithm": ["ppo", "a2c"]}, "epochs is not a setting of a2c"),
        ({"search": {"discount": {"low": 0.5, "high": 2}}}, "at most 1"),
        ({"search": {"discount": {"low": 0, "high": 1, "log": True}}}, "above 0"),
        ({"search": {"discount": {"min": 0.5, "max": 1}}}, "a range such as"),
        ({"grid": {"env_workers": [0, 2]}}, "env_workers"),
        ({"encoder": lambda: None}, "makes the encoder"),
        ({"grid": RATES, "part": "0/2"}, "such as 3/10"),
    ],
)
def test_the_whole_file_is_checked_before_anything_is_written(content, message):
    with pytest.raises(canter.UsageError, match=message):
        sweep(**content)
    assert not Path("sweep").exists()


def test_a_value_cannot_lead_out_of_the_folder():
    names = {folder_name({"env": text}) for text in ("../../a", "..-..-a", "x" * 300)}
    assert len(names) == 3 and all("/" not in name and len(name) < 100 for name in names)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("env", [POLE, "CartPole-v1"])
@pytest.mark.slow
def test_a_stopped_sweep_goes_on_to_the_same_policies(env, number):
    content = BASE | {"env": env, "steps": 20_000, "checkpoint_every": 0, "grid": RATES}
    Path("sweep.toml").write_text(tomli_w.dumps(content))
    words = ["sweep", "sweep.toml", "--out", "sweep", "--json"]
    with subprocess.Popen([*COMMAND, *words]) as process:
        wait_for(lambda: any(Path("sweep").glob("*/seed-0/checkpoint.previous.*")))
        process.send_signal(number)
    assert process.returncode == {signal.SIGINT: 130}.get(number, -number)
    assert len(json.loads(command(*words).stdout)["trials"]) == 2
    for rate in RATES["learning_rate"]:
        assert results(f"sweep/learning_rate={rate}") == results(
            tiny(env, steps=20_000, learning_rate=rate)
        )
