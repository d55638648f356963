import gymnasium
import numpy as np
import pytest
import toys
from helpers import results, spy_on, train

import canter
from canter.envs.atari_scores import human_normalized
from canter.envs.environment import open_environment
from canter.envs.source import EnvSource
from canter.training.config import Config

TINY = {"image_channels": (2, 2, 2), "image_features": 4, "num_envs": 2, "eval_episodes": 1}
SHORT = {"max_num_frames_per_episode": 400, "screen_size": 36}


def play(env, seed, steps):
    frames = [env.reset(seed=seed)[0]]
    return np.array(frames + [env.step(t // 3 % 4)[0] for t in range(steps)])


def test_a_game_is_stacked_and_depends_on_its_seed_alone():
    env = EnvSource.of("ALE/Breakout-v5").make()
    frames = play(env, 1, 60)
    assert (frames.shape, frames.dtype) == ((61, 4, 84, 84), np.uint8)
    assert frames[0, 3].any() and not frames[0, :3].any()
    assert (frames[1:, :3] == frames[:-1, 1:]).all()
    assert (play(env, 2, 60) != frames).any() and (play(env, 1, 60) == frames).all()


def test_it_is_the_game_that_gymnasium_plays():
    args = {"repeat_action_probability": 0.0}
    ours = EnvSource.of("ALE/SpaceInvaders-v5", args | {"noop_max": 0}).make()
    theirs = gymnasium.make("ALE/SpaceInvaders-v5", **args)
    ours.reset(seed=0), theirs.reset(seed=0), theirs.reset()
    score, ended = 0, False
    for action in np.random.default_rng(0).integers(6, size=5000):
        (_, *found, info), (_, *wanted, other) = ours.step(action), theirs.step(action)
        assert (found, info["lives"]) == (wanted, other["lives"])
        score, ended = score + found[0], found[1]
        if ended:
            break
    assert ended and score > 10


def test_the_learner_sees_clipped_lives_and_the_log_whole_games():
    run, rows = spy_on(toys.Lives, num_envs=1, reward_clip=1, end_on_life_loss=True)
    assert rows.reward[:8, 0].tolist() == [0, 0, 1, 0, 1, 0, 1, 0]
    assert (rows.terminal == (rows.reward == 1)).all() and rows.last[:8].sum() == 1
    assert set(run.episodes()["return"]) == {30} and run.returns == [30]
    rows = spy_on(toys.Lives, num_envs=1)[1]
    assert (rows.terminal == rows.last).all() and rows.reward.max() == 10


@pytest.mark.slow
def test_a_game_trains_resumes_exactly_and_its_policy_knows_the_preprocessing():
    settings = TINY | {"steps": 400, "env_args": SHORT | {"frameskip": 3}, "preset": "nature"}
    settings |= {
        "warmup_steps": 50,
        "exploration_steps": 100,
        "replay_capacity": 100,
        "eval_every": 200,
    }
    run = train("dqn", "ALE/Pong-v5", callback=lambda _, step, *__: step > 150, **settings)
    canter.resume(run, env_workers=1, progress=False)
    logs = ("episodes.csv", "metrics.csv", "evals.csv")
    assert results(run, logs=logs) == results(train("dqn", "ALE/Pong-v5", **settings), logs=logs)
    assert run.config["end_on_life_loss"]
    for log in (run.episodes(), run.evals()):
        assert log["human_normalized"] == pytest.approx((log["return"] + 20.7) / 35.3)

    policy = canter.load_policy(run.path / "seed-0/policy.safetensors")
    assert "repeat_action_probability=0.0" in policy.origin["env_args"]
    env = policy.make_env()
    assert env.action_space.contains(policy.act(env.reset(seed=0)[0])[0])
    brief = {"max_num_frames_per_episode": 400}
    assert canter.evaluate(policy, "ALE/Pong-v5", env_args=brief, episodes=1).lengths > 400 / 4


def test_a_games_settings_do_not_follow_a_config_to_another_environment():
    game = Config.merge({}, {"algorithm": "dqn", "env": "ALE/Pong-v5"})
    pole = Config.merge(game.values(), {"env": "CartPole-v1"})
    assert (game.reward_limit, pole.reward_limit, pole.source.args) == (1, np.inf, {})


@pytest.mark.parametrize(
    ("env", "args", "message"),
    [
        ("PongNoFrameskip-v5", {}, "Did you mean ALE/Pong-v5"),
        ("ALE/pong-v5", {}, "Did you mean ALE/Pong-v5"),
        ("Asterix-MinAtar", {}, "Did you mean gymnax/Asterix-MinAtar"),
        ("ALE/Pong-v5", {"difficulty": 9}, r"the difficulties \[0, 1"),
        ("ALE/Pong-v5", {"frame_stack": 0}, "must be at least 1"),
        ("ALE/Pong-v5", {"obs_type": "ram"}, "use ale_py:ALE/Pong-v5"),
    ],
)
def test_mistakes(env, args, message):
    with pytest.raises(canter.UsageError, match=message):
        train("dqn", env, env_args=args)


def test_human_scores_are_only_for_known_games():
    assert human_normalized("ALE/Breakout-v5", 30.5) == 1
    assert human_normalized("ALE/Tetris-v5", 1) is human_normalized("Pong-v5", 1) is None


def stacked(padding="reset"):
    return gymnasium.wrappers.FrameStackObservation(toys.Counter(), 3, padding_type=padding)


@pytest.mark.parametrize(
    ("env", "wanted"),
    [
        (stacked, "reset"),
        (lambda: toys.Tax(gymnasium.wrappers.TimeLimit(stacked("zero"), 9)), "zero"),
        (lambda: stacked(np.float32([7])), None),
        (lambda: gymnasium.wrappers.NormalizeObservation(stacked()), None),
        (toys.Counter, None),
    ],
)
def test_frames_are_stored_once_only_where_the_stack_can_be_rebuilt(env, wanted):
    assert open_environment(EnvSource.of(env)).spec.observations[0].stack_padding == wanted
