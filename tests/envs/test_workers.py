import dataclasses
import importlib
import subprocess
import sys
import threading
import types
from pathlib import Path

import gymnasium
import psutil
import pytest
import toys
from helpers import TINY, results, tiny

import canter
from canter.envs import module_state
from canter.envs.environment import open_environment
from canter.envs.source import EnvSource


def workers():
    return [p for p in psutil.Process().children() if "serve()" in " ".join(p.cmdline())]


def test_results_do_not_depend_on_workers_and_none_is_left():
    here, *apart = (results(tiny("CartPole-v1", env_workers=count)) for count in (0, 1, 3))
    assert apart == [here, here]
    assert not workers()


@pytest.mark.slow
def test_an_exception_keeps_its_type_and_its_traceback():
    with pytest.raises(ZeroDivisionError, match="the user's own") as caught:
        tiny(lambda: toys.Faulty("exception", 100), env_workers=2)
    assert "toys.py" in caught.value.__notes__[0]
    assert not workers()


def test_a_dead_worker_is_reported():
    with pytest.raises(canter.TrainingError, match=r"died with status 7.*--env-workers 0"):
        tiny(lambda: toys.Faulty("crash", 100), env_workers=1)


def test_what_cannot_be_sent_is_refused():
    lock = threading.Lock()
    with pytest.raises(canter.UsageError, match="env_workers=0"):
        tiny(lambda: lock and toys.Counter(), env_workers=1)


@pytest.fixture
def chosen(monkeypatch):
    monkeypatch.setattr("canter.envs.environment.WORKER_TICK_SECONDS", 1e-9)
    monkeypatch.setattr("canter.devices.core_count", lambda: 2)
    return lambda env: open_environment(EnvSource.of(env)).choose_workers(None, 16, 10**9, 2)


@pytest.mark.slow
def test_seeds_that_replay_get_a_worker_each_and_learn_the_same(monkeypatch, capsys):
    monkeypatch.setattr("canter.training.plan.STEPS_FOR_A_WORKER", 1000)
    monkeypatch.setattr("canter.devices.core_count", lambda: 2)
    settings = {"steps": 1000, "seeds": 2, "hidden_sizes": 8}
    apart = canter.train("dqn", "CartPole-v1", **settings)
    shown = capsys.readouterr().err
    assert "with 1 worker process" in shown and "2 seeds at a time" in shown
    here = canter.train("dqn", "CartPole-v1", env_workers=0, **settings)
    assert results(apart, 1) == results(here, 1)


def test_workers_are_not_chosen_once_the_program_has_changed_a_module(chosen, monkeypatch):
    Path("prices.py").write_text("LATE = {'bonus': 1}")
    Path("market.py").write_text(
        "import prices\nfrom gymnasium.envs.classic_control import CartPoleEnv\n"
        "class Market(CartPoleEnv): pass"
    )
    monkeypatch.syspath_prepend(".")
    market = importlib.import_module("market")
    assert chosen(market.Market) == 2
    market.prices.LATE["bonus"] = 100  # No short trial would notice.
    assert chosen(market.Market) == 0


def test_drawing_from_a_shared_space_is_no_change():
    module = types.ModuleType("shared")
    module.SPACE = gymnasium.spaces.Discrete(2)
    before = module_state.digest(module)
    module.SPACE.sample()
    assert module_state.digest(module) == before
    module.SPACE.n += 1
    assert module_state.digest(module) != before


def test_nor_once_it_has_changed_one_of_gymnasiums(chosen, monkeypatch):
    assert chosen("CartPole-v1") == chosen("HalfCheetah-v5") == chosen("LunarLander-v3") == 1
    monkeypatch.setattr("gymnasium.envs.box2d.lunar_lander.MAIN_ENGINE_POWER", 20.0)
    assert chosen("LunarLander-v3") == 0


def test_nor_if_a_trial_there_goes_differently(chosen):
    assert chosen(toys.Unseeded) == 0


def test_workers_use_an_id_as_this_program_registered_it(monkeypatch):
    spec = dataclasses.replace(gymnasium.spec("MountainCar-v0"), max_episode_steps=7)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    assert set(tiny(spec.id, env_workers=1).episodes()["length"]) == {7}


@pytest.mark.slow
def test_a_script_needs_no_main_guard():
    Path("script.py").write_text(f"""
import gymnasium, canter, toys
print("once")
class Mine(toys.Counter): pass
gymnasium.register("Mine-v0", entry_point=Mine)
print(canter.train("ppo", "Mine-v0", steps=200, env_workers=2, **{TINY}).returns)
""")
    assert subprocess.check_output([sys.executable, "script.py"], text=True) == "once\n[3.0]\n"
