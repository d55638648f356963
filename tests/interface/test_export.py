import json
import subprocess
import sys
from pathlib import Path

import encoders
import numpy as np
import pytest
import toys
from gymnasium.spaces import Box
from helpers import POLE, command, onnx_player, tiny, train

import canter
from canter.exporting import rules

EXAMPLE = Path(__file__).parents[2] / "examples/run_onnx.py"


@pytest.mark.slow
def test_the_example_plays_as_evaluation_does_where_jax_cannot_be_imported():
    run = tiny("CartPole-v1", recurrent=True, steps=5000)
    done = command("export", str(run.path), "--out", "pole.onnx", "--json")
    assert [x["name"] for x in json.loads(done.stdout)["outputs"]] == ["action", "next_memory"]
    code = "import runpy, sys; sys.modules.update(jax=None, canter=None); sys.argv.pop(0)\n"
    code += "runpy.run_path(sys.argv[0], run_name='__main__')"
    shown = subprocess.check_output(
        [sys.executable, "-c", code, EXAMPLE, "pole.onnx", "CartPole-v1"]
    )
    env, policy, total, memory = run.make_env(), run.policy(), 0, None
    observation, over = env.reset(seed=0)[0], False
    while not over:
        action, memory = policy.act(observation, memory)
        observation, reward, ended, cut, _ = env.step(action)
        total, over = total + reward, ended or cut
    assert float(shown.split()[-1]) == total


def test_float64_actions_stay_inside_bounds_that_float32_cannot_hold():
    class Fine(toys.Sign):
        action_space = Box(0.1, 0.7, (2, 1), np.float64)

        def move(self, action):
            return float(action[0, 0] - action[1, 0]), True, False

    canter.export(tiny(Fine, steps=8000, learning_rate=0.05), "a.onnx")
    actions = onnx_player("a.onnx")(observation=np.ones((300, 1)))[0]
    assert actions.shape == (300, 2, 1) and Fine.action_space.contains(actions[0])
    assert actions[0].ravel() == pytest.approx([0.7, 0.1])


@pytest.mark.parametrize(
    ("algorithm", "env", "settings"),
    [
        ("ppo", toys.Lamp, {"encoder": encoders.Seeing}),
        ("ppo", toys.JaxMasked(), {}),
        ("ppo", "Blackjack-v1", {}),
        ("dqn", toys.JaxMasked(), {"noisy": True, "value_kind": "categorical"}),
        ("dqn", toys.Lamp, {"noisy": True, "encoder": encoders.Seeing, "weight_init": "fan_in"}),
        ("option-critic", "canter/Pendulum-v1", {"hidden_sizes": (256, 256)}),
        ("dreamer", toys.Lamp, {"latent_kind": "gaussian", "core": "gru"}),
    ],
)
@pytest.mark.slow
def test_other_networks_pass_the_check(algorithm, env, settings):
    assert canter.export(train(algorithm, env, steps=600, **settings), "a.onnx").checked > 500


def test_an_export_that_differs_is_not_written(monkeypatch):
    run = tiny(steps=5000)
    monkeypatch.setitem(rules.RULES, "tanh", rules.RULES["neg"])
    with pytest.raises(canter.TrainingError, match="differs from the policy"):
        canter.export(run, "a.onnx")
    assert not Path("a.onnx").exists()


def test_an_operation_that_onnx_lacks_is_named():
    with pytest.raises(canter.UsageError, match="'sort'"):
        canter.export(tiny(POLE, encoder=encoders.Sorting()), "a.onnx")
