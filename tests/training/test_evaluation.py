import signal
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import toys
from helpers import POLE, results, tiny

import canter


def test_exactly_the_asked_episodes_are_played_however_long_they_are():
    policy = tiny(toys.Lottery).policy()
    result = canter.evaluate(policy, toys.Lottery, episodes=200)
    assert len(result.lengths) == 200 and set(result.lengths) == {1, 100}
    assert result.lengths.mean() == pytest.approx(50.5, abs=10)
    assert (result.returns == result.lengths).all()
    assert (result.successes == (result.lengths == 1)).all()
    fewer, other = (canter.evaluate(policy, toys.Lottery, episodes=37, seed=s) for s in (0, 1))
    assert fewer.lengths.tolist() == result.lengths[:37].tolist() != other.lengths.tolist()


def test_an_endless_environment_cannot_hang_it():
    policy = tiny(toys.Counter).policy()
    with pytest.warns(UserWarning, match="had not ended after 30,000 steps"):
        result = canter.evaluate(policy, lambda: toys.Counter(length=0), episodes=1)
    assert result.lengths == [30_000]


def test_the_result_is_what_playing_by_hand_gives():
    def make():
        env = gymnasium.make("Pendulum-v1")
        env.reset = lambda seed=None, reset=env.reset: reset(seed=5)
        return env

    policy, env = tiny("Pendulum-v1", recurrent=True).policy(), make()
    observation, memory, total = env.reset()[0], None, 0
    for _ in range(200):
        action, memory = policy.act(observation, memory)
        observation, reward, *_ = env.step(action)
        total += reward
    assert canter.evaluate(policy, make, episodes=20).returns == pytest.approx([total] * 20, 1e-4)


def test_a_policy_moves_between_our_port_and_gymnasiums_original():
    policy = tiny(steps=20_000, learning_rate=0.01).policy()
    ours, theirs = (canter.evaluate(policy, env, episodes=300) for env in (POLE, "CartPole-v1"))
    assert np.median(ours.returns) == pytest.approx(np.median(theirs.returns), rel=0.15)
    with pytest.raises(canter.UsageError, match=r"does not fit Acrobot-v1.*trained on canter/"):
        canter.evaluate(policy, "Acrobot-v1")


def test_it_makes_no_more_copies_than_training_did():
    only = toys.Counter()
    assert tiny(lambda: only, num_envs=1, minibatch_size=16).returns == [3]


@pytest.mark.parametrize("limit", [-1, 1e3])
def test_any_spelling_of_a_time_limit_works(limit):
    result = canter.evaluate(tiny().policy(), POLE, env_args={"max_episode_steps": limit})
    assert result.lengths.min() > 5


def test_evaluating_during_training_keeps_the_best_and_changes_nothing_else():
    run = tiny(steps=3000, eval_every=500, learning_rate=0.05)
    evals = run.evals()
    assert (evals["step"] // 500).tolist() == [1, 2, 3, 4, 5, 6]
    assert run.evaluate("best")[0].mean_return == pytest.approx(evals["return"].max())
    assert evals["return"][-1] == pytest.approx(run.returns[0]) and len(set(evals["return"])) > 1
    assert results(run) == results(tiny(steps=3000, learning_rate=0.05))


def test_a_signal_drops_an_evaluation_and_resuming_repeats_it():
    def interrupt(seed, step, *_):
        if step >= 500:
            signal.raise_signal(signal.SIGTERM)

    settings = {"log_every": 500, "eval_every": 500}
    with pytest.raises(canter.Interrupted):
        tiny(out="run", callback=interrupt, **settings)
    assert canter.load_policy("run").origin["step"] >= 500 and not [*Path().glob("run/*/evals.csv")]
    resumed = canter.resume("run", progress=False)
    assert results(resumed, logs=["evals.csv"]) == results(tiny(**settings), logs=["evals.csv"])
