import shutil
import sys
from pathlib import Path

import encoders
import jax
import pytest
import toys
from helpers import POLE, results, tiny, train

import canter

STILL = {"steps": 1, "learning_rate": 1e-20}


def far_off():
    return toys.Sign(1000)


@pytest.mark.slow
def test_a_changed_environment_is_learned_from_where_the_run_left_off():
    first = tiny("shop:Shop-v0", steps=20_000, learning_rate=0.01, discount=0.9)
    before = results(first)
    second = train("ppo", "shop:Shop-v0", env_args={"truck_cost": 10}, init=first, steps=2000)
    assert (second.config["hidden_sizes"], second.config["discount"]) == ([8], 0.9)
    assert second.episodes()["return"][:8].mean() > first.episodes()["return"][:8].mean() + 80
    assert results(first) == before
    shutil.rmtree(first.path)
    assert canter.resume(second, steps=3000, progress=False).metrics()["step"][-1] >= 3000


@pytest.mark.parametrize(
    "form", [lambda run: run.policy(), lambda run: run.path / "seed-0/policy.safetensors"]
)
def test_a_policy_alone_brings_its_preprocessing(form):
    first = tiny(far_off, steps=4000, learning_rate=0.01)
    assert train("a2c", far_off, init=form(first), **STILL).returns == first.returns == [1]


def test_a_policy_also_fills_the_target_network():
    first = train("dqn", far_off, steps=2000, hidden_sizes=8)
    state = results(train("dqn", far_off, init=first.policy(), seed=1, **STILL), 1)
    name = "tower.layers.0.weight"
    assert state[f"state/agent.learner.target.{name}"] == results(first)[f"network.{name}"]


def test_each_seed_starts_from_its_namesake_or_in_turn():
    first = tiny(seeds=2)
    second = tiny(init=first, seed=1, seeds=3, **STILL)
    name = "policy.tower.layers.0.weight"
    wanted = [results(first, seed)[name] for seed in (1, 1, 0)]
    assert [results(second, seed)[name] for seed in second.seeds] == wanted


@pytest.mark.parametrize(
    ("algorithm", "env", "settings", "message"),
    [
        ("ppo", "Acrobot-v1", {}, "needs the same spaces"),
        ("ppo", POLE, {"hidden_sizes": 9}, r"\(4, 8\) there, and \(4, 9\) here"),
        ("ppo", POLE, {"activation": "relu"}, "--activation tanh"),
        ("dqn", POLE, {}, "from ppo, has another network"),
        ("ppo", POLE, {"init": "nowhere"}, "no such run"),
    ],
)
def test_a_source_that_does_not_fit_is_refused(algorithm, env, settings, message):
    with pytest.raises(canter.UsageError, match=message):
        train(algorithm, env, **{"init": tiny(), "out": "new", **settings})
    assert not Path("new").exists()


@pytest.mark.slow
def test_a_policy_file_does_not_import_its_encoder_to_fine_tune(monkeypatch):
    first = tiny(encoder="encoders:Small")
    monkeypatch.delitem(sys.modules, "encoders")
    with pytest.raises(canter.UsageError, match="--encoder"):
        tiny(init=first.path / "seed-0/policy.safetensors")
    assert "encoders" not in sys.modules
    assert tiny(init=first.path).config["encoder"] == "encoders:Small"


def test_an_encoder_that_is_already_made_keeps_its_weights_and_is_passed_again():
    made = encoders.Small((4,), jax.random.key(3))
    run = tiny(encoder=made, **STILL)
    assert (
        results(run)["trunk.encoder.own.weights.mlp.layers.0.weight"]
        == made.mlp.layers[0].weight.tobytes()
    )
    for reopen in (lambda: canter.resume(run.path), lambda: canter.load_policy(run.path)):
        with pytest.raises(canter.UsageError, match="pass it again as encoder="):
            reopen()
    assert canter.resume(run.path, steps=500, encoder=made, progress=False).returns


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        (lambda: None, r"\(shape, key=key\)"),
        (lambda shape, key: 3, "An encoder is an eqx.Module"),
        (lambda shape, key: encoders.eqx.nn.Lambda(lambda x: x[None]), "Return one vector"),
    ],
)
def test_a_wrong_encoder_is_explained(encoder, message):
    with pytest.raises(canter.UsageError, match=message):
        tiny(encoder=encoder)


def test_what_never_varied_in_demonstrations_can_be_learned_afterwards():
    canter.record("random", "a.npz", env=toys.Steady)
    cloned = train("bc", toys.Steady, demos="a.npz", steps=5, hidden_sizes=8, activation="tanh")
    assert tiny(toys.Sign, init=cloned, steps=6000, learning_rate=0.01).returns == [1]
