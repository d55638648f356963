import json

import gymnasium
import pytest
import toys
from helpers import command, tiny

import canter


class Reaching(toys.Steady):
    def info(self):
        return {"success": self.time > 3, "note": "text"}


class JaxReaching:
    observation_space = action_space = gymnasium.spaces.Discrete(2)
    max_episode_steps = 5

    def reset(self, key):
        return 0, 0, {}

    def step(self, time, action, key):
        return time + 1, 0, 1.0, False, False, {"success": time + 1 > 3}


@pytest.mark.parametrize("env", [Reaching, JaxReaching()])
@pytest.mark.slow
def test_the_reward_comes_from_info_in_training_and_evaluation(env):
    run = tiny(env, reward_from="success", eval_every=500)
    assert set(run.episodes()["return"]) == set(run.evals()["return"]) == {2} == set(run.returns)
    assert set(run.evals()["success_rate"]) == {1}
    assert canter.evaluate(run, env).mean_return == 5
    assert canter.evaluate(run, env, reward_from="success").mean_return == 2
    with pytest.raises(canter.UsageError, match=r"reward_from .* cannot become"):
        canter.resume(run, env=env, reward_from="other")


@pytest.mark.parametrize(("field", "message"), [("sucess", "mean success"), ("note", "one number")])
def test_a_wrong_field_is_named(field, message):
    with pytest.raises(canter.UsageError, match=message):
        tiny(Reaching, reward_from=field)


@pytest.mark.slow
def test_the_adroit_hand_trains_on_its_success():
    door = "gymnasium_robotics:AdroitHandDoor-v1"
    run = tiny(door, reward_from="success", env_args={"max_episode_steps": 20}, steps=200)
    result = json.loads(command("eval", str(run.path), "--episodes", "2", "--json").stdout)
    assert result["returns"] == result["success_rates"] == [0]
