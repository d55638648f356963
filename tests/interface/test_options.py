import json
from pathlib import Path

import numpy as np
import pytest
import toys
from helpers import POLE, command, tiny, train

import canter
from canter.envs.native.four_rooms import NEIGHBOURS, PLACES
from canter.reporting.options_figure import options_figure

ROOMS = "canter/FourRooms-v0"


@pytest.fixture(scope="module")
def rooms(tmp_path_factory):
    out = tmp_path_factory.mktemp("rooms") / "run"
    return train("option-critic", ROOMS, out=out, deliberation_cost=0.002)


@pytest.mark.slow
def test_a_saved_policy_tells_its_option_and_keeps_it_until_it_stops(rooms):
    policy, maps = canter.load_policy(rooms.path), canter.options(rooms, "rooms.svg").rooms
    assert policy.option(None) is None
    memory, running, goes_on = None, None, 0.0
    for cell in list(range(40)) * 2:
        goes_on *= 1 - maps.terminations[cell, running or 0]
        action, memory = policy.act(cell, memory)
        if goes_on < 0.5:
            running, goes_on = policy.option(policy.act(cell)[1]), 1.0
        assert (policy.option(memory), action) == (running, maps.actions[cell, running])
    alone = [policy.option(policy.act(cell)[1]) for cell in range(len(PLACES))]
    state = policy.predict(np.arange(len(PLACES)), deterministic=True)[1]
    assert policy.option(state).tolist() == alone
    with pytest.raises(canter.UsageError, match="not the policy's memory"):
        policy.option([1.0])


def test_the_figure_shows_the_episodes_that_evaluation_plays(rooms):
    use = canter.options(rooms, "figures/rooms.png", episodes=20, seed=3)
    played = canter.evaluate(rooms, ROOMS, episodes=20, seed=3)
    assert [len(steps) for steps in use.options] == played.lengths.tolist()
    assert Path("figures/rooms.png").read_bytes().startswith(b"\x89PNG")
    for options, chosen in zip(use.options, use.chosen, strict=True):
        assert chosen[0] and chosen[1:][np.diff(options) != 0].all()

    timelines, *maps = (axis for axis in options_figure(use).axes if axis.images)
    assert timelines.images[0].get_array().shape[1] == played.lengths.max()
    assert len(maps) == 8
    cell, option = PLACES.index((6, 9)), use.shares.argmax()  # Just above the goal.
    assert NEIGHBOURS[cell, use.rooms.actions[cell, option]] == use.rooms.goal
    arrows = maps[option].collections[0]
    assert (arrows.X[cell], arrows.Y[cell], arrows.U[cell], arrows.V[cell]) == (9, 6, 0, 1)
    assert maps[option].images[0].get_array()[6, 9] == use.rooms.terminations[cell, option]


def test_the_command_draws_and_reports(rooms):
    done = command("options", str(rooms.path), "--out", "a.pdf", "--no-deterministic", "--json")
    result = json.loads(done.stdout)
    assert sum(result["option_shares"]) == pytest.approx(1) and result["option_length"] > 1
    assert Path("a.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize("count", [1, 64])
@pytest.mark.slow
def test_other_environments_get_timelines_alone(count):
    run = train("option-critic", toys.MaskedCue, steps=500, num_options=count, num_envs=4)
    use = canter.options(run, "cue.png", episodes=9, max_steps=4)
    assert use.rooms is None and len(use.shares) == count
    assert [len(steps) for steps in use.options] == [4] * 9


def test_mistakes_are_named(rooms):
    with pytest.raises(canter.UsageError, match="ppo has no options"):
        canter.options(tiny(), "a.png")
    with pytest.raises(canter.UsageError, match=r"ending in \.png"):
        canter.options(rooms, "a.gif")
    with pytest.raises(canter.UsageError, match="does not fit"):
        canter.options(rooms, "a.png", env=POLE)
    assert not list(Path().glob("a.*"))
