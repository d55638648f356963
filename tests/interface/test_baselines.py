import json

import numpy as np
import pytest
import scipy.stats
import toys
from helpers import POLE, command, tiny

import canter


@pytest.mark.parametrize("env", [POLE, "CartPole-v1", "canter/FourRooms-v0", "shop:Shop-v0"])
@pytest.mark.slow
def test_a_function_plays_the_very_episodes_that_a_policy_does(env):
    policy = tiny(env).policy()

    def imitate(observation, mask=None):
        return policy.act(observation, action_mask=mask)[0]

    result = canter.evaluate(policy, env, against=imitate, episodes=12, max_steps=100)
    assert result.returns.tolist() == result.against.returns.tolist()
    assert result.difference_interval == (0, 0)


def test_the_interval_is_that_of_a_paired_t_test():
    result = canter.evaluate("random", "CartPole-v1", against=lambda x: int(x[2] > 0), episodes=30)
    wanted = scipy.stats.ttest_rel(result.returns, result.against.returns).confidence_interval()
    assert result.difference_interval == pytest.approx(tuple(wanted))
    assert result.difference == pytest.approx(np.mean(wanted)) and result.difference < 0


def test_random_keeps_to_masks_and_reports_success_and_text_is_no_obstacle():
    assert canter.evaluate("random", toys.Toll, episodes=50).returns.max() == 3
    result = canter.evaluate("random", toys.Lottery, episodes=40)
    assert (result.successes == (result.lengths == 1)).all()
    assert (
        canter.evaluate(lambda x: x["side"] * (x["mission"] == "go"), toys.Mission).mean_return == 1
    )


@pytest.mark.slow
def test_the_command_compares_a_runs_best_policies_with_a_rule():
    run = tiny("shop:Shop-v0", seeds=2, eval_every=300, log_info="lost_sales:sum")
    done = command("eval", str(run.path), "--best", "--against", "shop:rule_of_thumb", "--json")
    shown = json.loads(done.stdout)
    assert shown["returns"] == pytest.approx([run.evals(seed)["return"].max() for seed in (0, 1)])
    rule = canter.evaluate("shop:rule_of_thumb", "shop:Shop-v0").mean_return
    assert shown["difference"] == pytest.approx(np.mean(shown["returns"]) - rule)
    assert shown["difference_interval"][0] < shown["difference"] < shown["difference_interval"][1]
    assert done.stderr.count("lost_sales") == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "No environment"),
        ({"env": POLE, "best": True}, "within a run"),
        ({"episode": 1}, "episodes"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(canter.UsageError, match=message):
        canter.evaluate("random", **options)


def test_an_environment_that_is_given_gets_none_of_trainings_changes():
    run = tiny(toys.Steady, env_args={"reward": 2.0}, wrappers="toys:Tax(rate=5)")
    assert canter.evaluate(run).mean_return == run.returns[0] != 5
    assert canter.evaluate(run, toys.Steady).mean_return == 5
    assert canter.evaluate(run.policy(), run.make_env).mean_return == run.returns[0]


def test_only_a_parameter_that_wants_the_mask_gets_it():
    assert canter.evaluate(lambda x, level=1: level, toys.Toll).mean_return == 2
    assert canter.evaluate(lambda x, mask: int(mask is None), toys.Steady).mean_return == 5


def test_annotations_that_only_a_type_checker_can_resolve_are_no_obstacle():
    def player(x: Unimported, mask: Unimported):  # noqa: F821
        return int(mask is None)

    assert canter.evaluate(player, toys.Steady).mean_return == 5
