import numpy as np
import pytest
import toys
from helpers import POLE, train

import canter
from canter.training.live import Live

SMALL = {"hidden_sizes": 32, "discount": 0.9, "learning_rate": 3e-3, "target_every": 50}


def q_values(policy, observation):
    actor = policy.actor
    return actor.q_values((np.float32([observation]),), np.zeros((1, 0)))[0][0] * actor.unit


@pytest.mark.parametrize(
    "parts",
    [
        {"preset": "plain", "optimizer": "rmsprop", "td_loss": "huber", "max_grad_norm": 10},
        {"value_kind": "quantile", "atoms": 8, "prioritized": True, "shared_bias": True},
        {"value_kind": "categorical", "noisy": True, "n_step": 2, "weight_init": "orthogonal"},
    ],
)
@pytest.mark.slow
def test_values_are_those_of_the_best_allowed_play(parts):
    run = train("dqn", toys.Toll, steps=15_000, epsilon_end=0.2, **SMALL | {"n_step": 1} | parts)
    assert run.returns == [3]
    assert q_values(run.policy(), [1]).tolist()[:2] == pytest.approx([3, 3], abs=0.15)
    assert q_values(run.policy(), [0]).tolist()[:2] == pytest.approx([2.7, 2], abs=0.15)


@pytest.mark.slow
def test_all_the_parts_work_together_and_resume_exactly():
    parts = {"noisy": True, "prioritized": True, "munchausen": True, "value_kind": "categorical"}
    parts |= {"recurrent": True, "memory_size": 16, "window_length": 8, "atoms": 21, "value_max": 2}
    settings = {"steps": 20_000, "eval_episodes": 50, **SMALL, **parts}
    run = train("dqn", "toys:MaskedCue-v0", callback=lambda _, step, *__: step > 9000, **settings)
    run = canter.resume(run, progress=False)
    assert run.returns == [1]
    assert (
        (run.metrics()["loss"][-1])
        == train("dqn", "toys:MaskedCue-v0", **settings).metrics()["loss"][-1]
    )


def test_warm_up_leaves_the_losses_blank_and_later_steps_earn_their_updates():
    metrics = train("dqn", POLE, steps=3000, warmup_steps=1000, log_every=400).metrics()
    assert (np.isnan(metrics["loss"]) == (metrics["step"] < 1004)).all()
    assert (metrics["gradient_steps"] == np.maximum(metrics["step"] - 1000, 0) // 4).all()
    with pytest.warns(UserWarning, match="nothing is learned yet"):
        train("dqn", POLE, steps=500, warmup_steps=1000)


def test_a_replay_that_cannot_fit_is_refused_with_a_size_that_would(monkeypatch):
    class Memory:
        available = 24e9

    monkeypatch.setattr("psutil.virtual_memory", lambda: Memory)
    with pytest.raises(canter.UsageError, match=r"needs 70.\d GB.*--replay-capacity 2900000 would"):
        train("dqn", "ALE/Pong-v5", replay_capacity="10M")


def test_a_chunk_sized_in_the_warm_up_does_not_run_on_into_learning(monkeypatch):
    counts, chunk = [], Live.chunk

    def watched(trainer, *orders):
        trace = chunk(trainer, *orders)
        counts.append(trainer.counters()["gradient_steps"])
        return trace

    monkeypatch.setattr(Live, "chunk", watched)
    train("dqn", POLE, steps=8000, warmup_steps=5000, log_every=8000, **SMALL)
    first, second, *_ = filter(None, counts)
    assert first <= 16 and second <= 32  # A burst each.
