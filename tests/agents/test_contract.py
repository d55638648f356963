"""What every agent has to get right. A new agent adds a line to `AGENTS`."""

import re
import subprocess
import sys
from pathlib import Path

import encoders
import numpy as np
import pytest
import toys
from gymnasium.spaces import Box
from helpers import DREAMER, POLE, onnx_player, results, train

import canter
from canter.agents.registry import BUILT_IN

Q_LEARNER = {"hidden_sizes": (32,), "replay_capacity": 2000, "batch_size": 16, "target_every": 50}
CANDIDATES = {
    "num_candidates": 4,
    "torso_sizes": (16,),
    "head_sizes": (),
    "pretrain_steps": 300,
    "pretrain_batch_size": 16,
    "pretrain_learning_rate": 0.01,
}
AGENTS = {  # Settings that keep each small and quick.
    "ppo": {"num_envs": 8, "rollout_length": 16, "epochs": 4, "hidden_sizes": (32,)},
    "a2c": {"num_envs": 8, "hidden_sizes": (32,)},
    "dqn": Q_LEARNER,
    "tandem": Q_LEARNER,
    "option-critic": {"num_envs": 8, "hidden_sizes": (32,), "num_options": 3},
    "aquadem": Q_LEARNER | CANDIDATES | {"update_every": 4, "epsilon_start": 1, "demo_ratio": 0.05},
    "sac": {"hidden_sizes": (32,), "replay_capacity": 2000, "batch_size": 16, "update_every": 4},
    "bc": {"hidden_sizes": (32,), "batch_size": 16},
    "dreamer": DREAMER,
}
VALUE = re.compile("value(_active|_passive)?")
ANY_BOX = ["ppo", "a2c", "option-critic", "bc"]
ONLY_BOX = ["aquadem", "sac"]
CONTINUOUS = [*ANY_BOX, *ONLY_BOX, "dreamer"]
SHOWN = ["aquadem", "bc"]  # These need demonstrations.
SHARED_NETWORK = ("recurrent", "image_channels", "image_features")  # Dreamer has its own.
SWINGS = {POLE: "canter/Pendulum-v1", "Acrobot-v1": "Pendulum-v1"}


def cases(names):
    """The quick tests have one on-policy agent and one with replay."""
    return [pytest.param(x, marks=[pytest.mark.slow] * (x not in ("a2c", "dqn"))) for x in names]


def only(names):
    return pytest.mark.parametrize("learn", cases(names), indirect=True)


def all_but(*names):
    return only([name for name in AGENTS if name not in names])


class Learner:
    """Trains an agent on a toy, in the form that it can act in, with what else it needs."""

    def __init__(self, name):
        self.name = name

    def adapted(self, env):
        if self.name not in ONLY_BOX:
            return env
        if isinstance(env, str):
            return SWINGS[env]
        return env if isinstance(env().action_space, Box) else lambda: toys.Continuous(env())

    def __call__(self, env, **given):
        env = self.adapted(env)
        settings = {"discount": 0.9, "learning_rate": 3e-3, "steps": 6000, "eval_episodes": 100}
        if self.name == "dreamer":
            given = {name: x for name, x in given.items() if name not in SHARED_NETWORK}
        if self.name == "bc":
            del settings["discount"]
            given["steps"] = min(given.get("steps", 6000), 6000)
        if self.name in SHOWN:
            settings["demos"] = Path("demos.npz")
        if self.name in SHOWN and not settings["demos"].exists():
            if isinstance(env, str):
                canter.record("random", "demos.npz", env=env, episodes=2)
            else:
                played = env()
                canter.record(toys.expert(played), "demos.npz", env=lambda: played, episodes=40)
        return train(self.name, env, **AGENTS[self.name] | settings | given)


@pytest.fixture(params=cases(AGENTS))
def learn(request):
    return Learner(request.param)


def test_every_agent_is_here():
    assert AGENTS.keys() == BUILT_IN.keys()


@pytest.mark.parametrize(("terminated", "truncated"), [(False, True), (True, False), (True, True)])
@all_but("bc")
def test_a_time_limit_is_not_an_ending(learn, terminated, truncated):
    # The default's weight. The tiny model's higher one blurs what it imagines past the limit.
    usual = {"recall_weight": 0.1} if learn.name == "dreamer" else {}
    run = learn(lambda: toys.Steady(terminated, truncated), steps=40_000, **usual)
    values = [column[-1] for name, column in run.metrics().items() if VALUE.fullmatch(name)]
    error = 0.7 if learn.name == "dreamer" else 0.3  # It has seen no reward past the limit.
    assert values == pytest.approx(
        [3.1 if terminated else 10] * max(len(values), 1), abs=1.1 if terminated else error
    )
    assert run.inspect([1])["value"] == pytest.approx(
        3.4 if terminated else 10, abs=1.4 if terminated else 0.7
    )


@pytest.mark.parametrize("length", [1, 3])
def test_statistics_and_logs_hold_real_steps_only(learn, length):
    run = learn(lambda: toys.Counter(length), steps=2000)
    logged = set() if learn.name == "bc" else {length}
    assert set(run.episodes()["length"]) == set(run.episodes()["return"]) == logged
    saved = {name: x for name, x in results(run).items() if "quantizer" not in name}
    samples, mean = (
        np.frombuffer(next(x for name, x in saved.items() if name.endswith(end)), np.float32)
        for end in ("moments.0.samples", "moments.0.mean")
    )
    shown = 40 * length * (learn.name in SHOWN)
    assert samples == shown + run.metrics()["step"][-1] * bool(logged)
    assert mean == pytest.approx((length - 1) / 2, abs=0.02)


@pytest.mark.parametrize(
    ("centre", "spread", "reward"), [(1000, 1, 1), (0, 1e-6, 1e-6), (-1e9, 1e6, 1e9)]
)
def test_observations_and_rewards_may_have_any_scale(learn, centre, spread, reward):
    run = learn(lambda: toys.Sign(centre, spread, reward))
    assert run.returns[0] == pytest.approx(reward)
    thoughts = run.inspect([centre + spread])
    assert thoughts["action"] == run.policy().act([centre + spread])[0]
    assert thoughts.get("value", reward) == pytest.approx(reward, rel=0.35)
    canter.export(run, "policy.onnx")
    feed = {"observation": [[centre - spread], [centre + spread]]}
    actions = onnx_player("policy.onnx")(**feed, memory=np.zeros((2, run.policy().memory_size)))[0]
    assert (actions.ravel() > 0).tolist() == [False, True]


def test_a_policy_carries_its_preprocessing_to_a_new_process(learn):
    learn(lambda: toys.Sign(1000)).policy().save("policy.safetensors")
    code = "import canter; p = canter.load_policy('policy.safetensors')\n"
    code += "print(*(int(p.act([x])[0].item() > 0) for x in (999, 1001, 1e6, 999, 1001)))"
    assert subprocess.check_output([sys.executable, "-c", code]).split()[::3] == [b"0", b"0"]
    policy = canter.load_policy("policy.safetensors")
    env = learn.adapted(lambda: toys.Sign(1000))
    assert canter.evaluate(policy, env, episodes=50).mean_return == 1
    assert [policy.act([x])[0].item() > 0 for x in (999, 1001)] == [False, True]


@pytest.mark.parametrize("env", [toys.Shifted, toys.ShiftedMany, toys.Switches])
@pytest.mark.slow
@all_but(*ONLY_BOX)
def test_discrete_spaces_keep_their_start_shape_and_dtype(learn, env):
    run = learn(env)
    assert run.returns == [1]
    policy, played = canter.load_policy(run.path), env()
    for seed in range(4):
        assert played.step(policy.act(played.reset(seed=seed)[0])[0])[1] == 1
    canter.export(run, "policy.onnx")
    for seed in range(4):
        action = onnx_player("policy.onnx")(
            observation=[played.reset(seed=seed)[0]], memory=np.zeros((1, policy.memory_size))
        )[0]
        assert played.step(action[0])[1] == 1


UNBOUNDED = {"low": (-np.inf, 0), "high": (np.inf, np.inf), "best": (-1.5, 2), "unit": (1, 1)}


@pytest.mark.parametrize(
    ("learn", "bounds"),
    [*((name, {}) for name in CONTINUOUS), *((name, UNBOUNDED) for name in ANY_BOX)],
    indirect=["learn"],
)
@pytest.mark.slow
def test_actions_stay_in_bounds_and_find_the_best(learn, bounds):
    env = toys.Bounded(**bounds)
    run = learn(lambda: toys.Bounded(**bounds), steps=20_000)
    action = run.policy().act([1])[0]
    canter.export(run, "policy.onnx")
    feed = {"observation": [[1]], "memory": np.zeros((1, run.policy().memory_size))}
    assert onnx_player("policy.onnx")(**feed)[0][0] == pytest.approx(action, 1e-3)
    assert (abs(action - env.best) < 0.1 * np.array(env.unit)).all()


@all_but(*CONTINUOUS)
def test_continuous_actions_are_otherwise_refused(learn):
    with pytest.raises(canter.UsageError, match=r"continuous.*Use ppo"):
        learn(toys.Bounded)


@pytest.mark.parametrize("name", ONLY_BOX)
def test_discrete_actions_are_otherwise_refused(name):
    with pytest.raises(canter.UsageError, match=r"continuous actions.*Use dqn"):
        train(name, POLE)


@only([name for name in CONTINUOUS if name not in ANY_BOX])
def test_infinite_bounds_are_otherwise_refused(learn):
    with pytest.raises(canter.UsageError, match=r"Box\(-inf to inf.*finite bounds"):
        learn(lambda: toys.Bounded(**UNBOUNDED))


@pytest.mark.slow
def test_mixed_dtypes(learn):
    run = learn(toys.Mixed, image_channels=(4, 4, 4), image_features=8, steps=5000)
    assert run.returns == [1]
    inputs = {port.name: port.dtype for port in canter.export(run, "policy.onnx").inputs}
    spaces = toys.Mixed.observation_space.items()
    assert (
        inputs.items() >= {f"observation.{k}": str(x.dtype) for k, x in spaces if x.dtype}.items()
    )


@pytest.mark.parametrize(
    ("shape", "dtype", "high", "axis"),
    [
        ((4, 84, 84), np.uint8, 255, 1),
        ((84, 84, 4), np.uint8, 255, 0),
        ((96, 96, 3), np.uint8, 255, 0),
        ((84, 84), np.uint8, 255, 0),
        ((2, 40, 40, 3), np.uint8, 255, 1),
        ((7, 7, 3), np.uint8, 10, 0),
        ((10, 10, 4), bool, 1, 0),
    ],
)
@only(["ppo"])  # All agents share the encoder.
@pytest.mark.slow
def test_every_layout_of_picture_learns(learn, shape, dtype, high, axis):
    small = {"image_channels": (8, 8, 8), "image_features": 32, "learning_rate": 1e-3}
    assert learn(lambda: toys.Picture(shape, dtype, high, axis), steps=600, **small).returns == [1]


@pytest.mark.slow
def test_pictures_learn(learn):
    small = {"image_channels": (8, 8, 8), "image_features": 32}
    run = learn(lambda: toys.Picture((2, 40, 40), np.uint8, 255, 1), steps=5000, **small)
    assert run.returns == [1]
    assert canter.export(run, "policy.onnx").checked


def test_memory_masks_and_a_dict_work_together(learn):
    run = learn(toys.MaskedCue, recurrent=True, memory_size=16, steps=40_000)
    assert run.returns[0] > 0.95
    policy, env = canter.load_policy(run.path), learn.adapted(toys.MaskedCue)()

    def play(seed):
        (observation, info), memory, memories = env.reset(seed=seed), None, []
        for _ in range(6):
            action, memory = policy.act(observation, memory, action_mask=info["action_mask"])
            observation, reward, _, _, info = env.step(action)
            memories.append(memory.tolist())
        return reward, memories

    played = [play(seed) for seed in range(10)]
    assert all(reward == 1 for reward, _ in played)
    assert play(0) == played[0]

    canter.export(run, "policy.onnx")
    exported, memory = onnx_player("policy.onnx"), np.zeros((1, policy.memory_size))
    observation, info = env.reset(seed=0)
    for wanted in played[0][1]:
        feed = {f"observation.{key}": [x] for key, x in observation.items()}
        action, memory = exported(**feed, action_mask=[info["action_mask"]], memory=memory)
        observation, reward, _, _, info = env.step(action[0])
        assert memory[0] == pytest.approx(wanted, abs=1e-3)
    assert reward == 1
    if learn.name not in ONLY_BOX:
        with pytest.raises(canter.UsageError, match="action_mask="):
            policy.act(env.reset()[0])


def test_logging_and_checkpoints_do_not_change_results(learn):
    rare = learn(POLE, log_every=6000)
    often = learn(POLE, log_every=100, checkpoint_every=0, callback=lambda *_: None)
    assert results(rare, logs=["episodes.csv"]) == results(often, logs=["episodes.csv"])


def test_a_seed_is_the_same_alone_and_in_a_group(learn):
    group = learn(POLE, seed=3, seeds=3)
    assert results(group, 4) == results(learn(POLE, seed=4), 4) != results(group, 5)


@pytest.mark.parametrize(
    ("env", "recurrent"), [(POLE, False), pytest.param("Acrobot-v1", True, marks=pytest.mark.slow)]
)
def test_resuming_is_exact(learn, env, recurrent):
    broken = learn(env, recurrent=recurrent, callback=lambda seed, step, *_: step > 2500)
    assert broken.metrics()["step"][-1] < 3000
    canter.resume(broken, progress=False)
    assert results(broken) == results(learn(env, recurrent=recurrent))


def test_divergence_stops_the_run_and_keeps_the_checkpoint(learn):
    unbounded = {"td_loss": "squared"} if learn.name == "aquadem" else {}  # Huber's stays finite.
    run = learn(POLE, out="run", steps=1000, **unbounded)
    before = results(run, logs=[])
    with pytest.raises(canter.TrainingError, match=r"diverged by step [\d,]+ of seed 0"):
        canter.resume(run, steps=50_000, learning_rate=1e30, progress=False)
    assert results(run, logs=[]) == before


def test_fine_tuning_begins_with_the_critic_and_the_statistics(learn):
    first = learn(lambda: toys.Sign(1000))
    still = {"learning_rate": 1e-20, "steps": 1} | (
        {"pretrain_steps": 0} if learn.name == "aquadem" else {}
    )
    second = learn(lambda: toys.Sign(1000), init=first, seed=5, **still)
    assert second.returns == [1]
    before, after = first.inspect([1001]), second.inspect([1001])
    for name, value in before.items():
        assert after[name] == pytest.approx(value, abs=0.05), name


@pytest.mark.slow
def test_a_users_encoder_learns_and_is_never_imported_from_a_file(learn):
    run = learn(lambda: toys.Sign(1000), encoder=encoders.Small)
    assert run.returns == [1]
    run.policy().save("policy.safetensors")
    with pytest.raises(canter.UsageError, match=r"encoders:Small.*--encoder"):
        canter.load_policy("policy.safetensors")
    policy = canter.load_policy("policy.safetensors", encoder="encoders:Small")
    assert [policy.act([x])[0].item() > 0 for x in (999, 1001)] == [False, True]
    assert canter.export(policy, "policy.onnx").checked

    def weights(run):
        return {name: x for name, x in results(run).items() if "own.weights" in name}

    untrained = weights(learn(lambda: toys.Sign(1000), encoder=encoders.Small, learning_rate=1e-20))
    assert untrained.keys() == weights(run).keys() and untrained != weights(run)


@pytest.mark.slow
@only([name for name in AGENTS if BUILT_IN[name].views])
def test_a_report_shows_each_view_that_the_agent_declares(learn):
    page = canter.report(learn(POLE, eval_every=2000, eval_episodes=2)).html()
    for view in BUILT_IN[learn.name].views:
        assert f'alt="{view.title}"'.replace("'", "&#39;") in page
