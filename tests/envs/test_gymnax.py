import numpy as np
import pytest
from helpers import spy_on

import canter


def test_minatar_takes_a_byte_a_cell_and_its_time_limit_is_no_ending():
    args = {"max_steps_in_episode": 4, "use_minimal_action_set": False}
    run, rows = spy_on("gymnax/Breakout-MinAtar", env_args=args, num_envs=2)
    grids = rows.observation[0]
    assert grids.dtype == bool and (grids[..., 1].sum((-2, -1)) == 1).all()  # One ball.
    assert set(run.episodes()["length"]) == {4} and not rows.terminal.any()
    assert run.make_env().action_space.n == 6


def test_an_ending_keeps_its_final_observation():
    rows = spy_on("gymnax/CartPole-v1", num_envs=2, steps=200)[1]
    assert rows.last.any() and (rows.last == rows.terminal).all()
    assert (np.abs(rows.observation[0][rows.last][:, 2]) > 0.2).all()


@pytest.mark.parametrize(
    ("env", "args", "message"),
    [
        ("gymnax/Breakout-Minatar", {}, "Did you mean gymnax/Breakout-MinAtar"),
        ("gymnax/Breakout-MinAtar", {"speed": 2}, "Its parameters are max_steps_in_episode"),
        ("gymnax/Breakout-MinAtar", {"max_steps_in_episode": "1k"}, "like its default of 1000"),
    ],
)
def test_mistakes(env, args, message):
    with pytest.raises(canter.UsageError, match=message):
        canter.train("dqn", env, env_args=args)
