import json

import numpy as np
import pytest
import toys
from helpers import POLE, results, train

import canter
from canter.cli.main import main
from canter.training.config import Config

SMALL = {
    "steps": 3000,
    "hidden_sizes": (8, 8),
    "batch_size": 16,
    "warmup_steps": 200,
    "replay_capacity": 1000,
}


def tandem(env=POLE, **settings):
    return train("tandem", env, **SMALL | settings)


def part(run, name, seed=0):
    """The bytes of each array under `name` in the agent's state."""
    prefix, saved = f"state/agent.{name}.", results(run, seed, logs=[])
    found = {key.removeprefix(prefix): x for key, x in saved.items() if key.startswith(prefix)}
    assert found
    return found


def stop_at(limit):
    return lambda seed, step, *_: step >= limit


def test_twins_never_part():
    run = tandem(passive_seed=0)
    assert part(run, "learner") == part(run, "passive")
    assert np.nanmax(run.metrics()["frac_diff_argmax"]) == 0


@pytest.mark.slow
def test_the_active_run_is_dqns_whatever_the_passive_agent_does():
    alone = train("dqn", POLE, **SMALL, dueling=False, n_step=1, double_q=True, munchausen=False)
    other = tandem(
        loss_passive="qr",
        optimizer_passive="rmsprop",
        hidden_sizes_passive=4,
        passive_seed=7,
        passive_replay_capacity=3000,
        passive_updates=2,
    )
    for run in (tandem(), other):
        assert part(run, "learner") == part(alone, "learner")
        assert np.nanmax(run.metrics()["frac_diff_argmax"]) > 0
    counts = [part(other, f"{who}.optimizer") for who in ("learner", "passive")]
    assert "count" in counts[0] and "count" not in counts[1]


def test_the_passive_agent_follows_changes_of_the_shared_settings():
    run = tandem(callback=stop_at(1000))
    changes = {
        "replay_capacity": 500,
        "learning_rate": 0.1,
        "optimizer": "rmsprop",
        "hidden_sizes": 3,
    }
    settings = Config.merge(run.config, changes | {"loss_passive": "qr"}).algorithm
    spec = run.policy().spec
    pair = settings.resolve(spec, 3000).build(spec).pair
    assert pair.shares_batches and pair.passive.objective.values == "quantile"
    for who in pair:
        assert (who.learning_rate, who.optimizer, who.hidden_sizes) == (0.1, "rmsprop", (3,))
    with pytest.warns(UserWarning, match="ends before the fork"):
        canter.Tandem(fork="fixed_policy", fork_at="12.5M").resolve(spec, 3000)


@pytest.mark.slow
def test_resume_changes_who_learns():
    run = tandem(callback=stop_at(1000))
    for mode, frozen, learning in (
        ("passive", "learner", "passive"),
        ("active", "passive", "learner"),
    ):
        before = {who: part(run, who) for who in (frozen, learning)}
        canter.resume(
            run, mode=mode, callback=stop_at(run.metrics()["step"][-1] + 800), progress=False
        )
        changed = {
            key.split(".")[0] for key, x in part(run, frozen).items() if x != before[frozen][key]
        }
        assert changed <= {"target"}
        assert part(run, f"{frozen}.target") == part(run, f"{frozen}.network")
        assert part(run, learning)["optimizer.count"] != before[learning]["optimizer.count"]
        assert (run.metrics()["loss_active"][-1] * run.metrics()["loss_passive"][-1]) > 0


def test_tied_layers_match_from_the_start_and_get_no_optimiser():
    settings = {"image_channels": (2, 2, 2), "image_features": 4, "hidden_sizes": (), "steps": 400}
    run = tandem(
        lambda: toys.Picture((36, 36), np.uint8, 255, 0),
        tied_layers=4,
        target_every=10**6,
        **settings,
    )
    for name in ("network", "target"):
        active, passive = part(run, f"learner.{name}"), part(run, f"passive.{name}")
        differing = {key for key in active if active[key] != passive[key]}
        assert differing == {"tower.layers.0.weight", "tower.layers.0.bias"}
    assert len(part(run, "passive.optimizer")["mu"]) == 4 * (4 * 2 + 2)


@pytest.mark.parametrize("fork", ["fixed_policy", "fixed_replay", "groundhog"])
@pytest.mark.slow
def test_a_fork_copies_the_agent_and_then_holds_the_active_one(fork):
    more = {
        "fixed_policy": {"loss_passive": "sarsa", "fork_epsilon": 0.3},
        "fixed_replay": {"tied_layers": 1, "prioritized": True},
        "groundhog": {"groundhog_every": 1000},
    }[fork]
    run = tandem(fork=fork, fork_at=1000, log_every=1000, callback=stop_at(1000), **more)
    at_fork, stored = part(run, "learner.network"), part(run, "experience.replay")
    assert part(run, "passive.network") == at_fork
    assert part(run, "passive.target") == part(run, "learner.target")
    assert part(run, "passive.optimizer")["mu"] in part(run, "learner.optimizer")["mu"]

    canter.resume(run, log_every=500, callback=stop_at(1500), progress=False)
    assert (part(run, "learner.network") != at_fork) == (fork == "groundhog")
    canter.resume(run, progress=False)
    assert part(run, "learner.network") == at_fork != part(run, "passive.network")
    assert (part(run, "experience.replay") == stored) == (fork == "fixed_replay")
    assert run.metrics()["epsilon"][-1] == pytest.approx(more.get("fork_epsilon", 0.02))


@pytest.mark.slow
def test_the_passive_agent_collects_its_own_data_outside_the_logs_and_the_budget():
    settings = {"mode": "passive", "epsilon_end": 0.3, "self_data": 0.5, "learning_rate": 0.01}
    run = tandem(toys.Sign, seed=1, **settings)
    assert run.evaluate("passive")[0].mean_return == 1 > run.returns[0]
    assert len(run.episodes()["step"]) == run.metrics()["step"][-1]
    rewards = [
        np.frombuffer(part(run, f"{name}.replay", seed=1)["rows.reward"], np.float32).sum() / 500
        for name in ("experience", "own_experience")
    ]
    assert rewards[1] == pytest.approx(0.85, abs=0.06) and abs(rewards[0] - rewards[1]) > 0.2


def test_monte_carlo_errors_are_zero_for_right_values_and_negative_for_high_ones():
    # Each step pays 1 and the fifth ends, but all look alike: bootstrapping overestimates.
    settings = {
        "discount": 0.9,
        "loss_passive": "mc_return",
        "steps": 20_000,
        "target_every": 20,
        "replay_capacity": 20_000,
    }
    metrics = tandem(lambda: toys.Steady(True, False), **settings).metrics()
    returns = np.cumsum(0.9 ** np.arange(5))
    wanted = {
        "value_passive": returns.mean(),
        "mc_error_passive": 0,
        "mc_error_abs_passive": abs(returns - returns.mean()).mean(),
        "value_active": 1 / (1 - 0.9 * 0.8),
        "mc_error_active": returns.mean() - 1 / (1 - 0.9 * 0.8),
    }
    assert {name: metrics[name][-1] for name in wanted} == pytest.approx(wanted, abs=0.12)


@pytest.mark.slow
def test_both_agents_are_saved_and_play_the_same_episodes(capfd):
    words = ["train", "tandem", "toys:Lottery-v0", "--steps", "600", "--out", "run", "--json"]
    assert main([*words, "--eval-every", "300", "--eval-at-start"]) == 0
    result, run = json.loads(capfd.readouterr().out), canter.load_run("run")
    evals = run.evals()
    assert len(evals["step"]) == 3 and evals["step"][0] == 0 and 1 < result["returns"][0] < 100
    assert {*evals["return"], *evals["passive_return"]} == {*result["passive_returns"]}
    assert canter.load_policy("run/seed-0/passive.safetensors").name == "passive"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mode": "pasive"}, "Did you mean passive"),
        ({"loss_passive": "qr", "network_passive": "double_q"}, "go together"),
        ({"tied_layers": 3}, "have 2 alike"),
        ({"tied_layers": 1, "network_active": "qr"}, "both networks to be double_q"),
        ({"fork": "fixed_policy", "loss_passive": "qr"}, "A fork copies"),
        ({"fork": "groundhog", "mode": "active"}, "A fork decides who learns"),
        ({"fork_at": 100}, "need a fork"),
        ({"passive_replay_capacity": 500}, "at least replay_capacity"),
        ({"self_data": 0.1, "prioritized": True}, "Leave --prioritized out"),
        ({"replay_capacity": 10}, "need at least 72 rows"),
    ],
)
def test_mistakes(settings, message):
    with pytest.raises(canter.UsageError, match=message):
        tandem(**settings)
