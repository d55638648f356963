import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import toys
from helpers import DREAMER, command, tiny, train
from PIL import Image

import canter
from canter.agents.dreamer.presets import V2
from canter.training.checkpoint import read_checkpoint


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = DREAMER | {
        "learning_rate": 5e-3,
        "free_nats": 0,
        "grid_channels": 4,
        "discount": 0.9,
    }
    folder = tmp_path_factory.mktemp("run")
    return train("dreamer", "toys:Lamp-v0", out=folder, steps=12_000, **settings)


def play(actions):
    env = toys.Lamp()
    steps = [env.reset(seed=0), *map(env.step, actions)]
    return [step[0] for step in steps], [step[-1]["action_mask"] for step in steps]


def check_imagination(run, learned=3, reward_error=3):
    model, actions = canter.load_world_model(run.path), [5, 6, 6, 6]
    seen, masks = play(actions)
    belief = model.observe(seen[:2], actions[:1], action_masks=masks[:2])
    dream = model.imagine(belief, actions[1:])
    imagined = {name: x[:learned] for name, x in dream.observations.items()}
    assert imagined["place"].tolist() == [11, 12, 13][:learned]
    assert imagined["watts"][:, 0] == pytest.approx([1010, 1020, 1030][:learned], abs=2)
    assert np.array_equal(imagined["grid"] > 0.5, [x["grid"] for x in seen[2:]][:learned])
    assert dream.rewards == pytest.approx([0, 0, 50], abs=reward_error)
    assert dream.continues == pytest.approx([1, 1, 0], abs=0.1)
    assert np.array_equal(dream.action_masks[:2], masks[2:4])
    assert model.imagine(belief, [6, 5, 6]).observations["place"].tolist() == [11, 11, 12]


@pytest.mark.slow
def test_it_imagines_what_the_actions_would_do(run):
    check_imagination(run)
    assert run.returns == [50]


def test_a_belief_goes_on_from_a_file_that_stands_alone(run):
    run.world_model().save("model.safetensors")
    model, (seen, masks) = canter.load_world_model("model.safetensors"), play([6, 5])
    whole = run.world_model().observe(seen, [6, 5], action_masks=masks)
    start = model.observe(seen[:1], action_masks=masks[:1])
    in_parts = model.observe(seen[1:], [6, 5], start, action_masks=masks[1:])
    assert np.array_equal(whole.memory, in_parts.memory)
    first, again, other = (model.imagine(start, [5] * 9, seed=k).belief.memory for k in (0, 0, 1))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def spoiled(env):
    return gymnasium.wrappers.TransformReward(env, lambda _: np.nan)


def test_mistakes_are_named(run):
    model, (seen, masks) = run.world_model(), play([6])
    belief = model.observe(seen, [6], action_masks=masks)
    mistakes = {
        "one action fewer": lambda: model.observe(seen, [6, 6], action_masks=masks),
        "action_masks=": lambda: model.observe(seen, [6]),
        "cannot read the observation": lambda: model.observe([np.zeros(3)]),
        "0 is not an action of Discrete": lambda: model.imagine(belief, [0]),
        "5.5 is not an action": lambda: model.imagine(belief, [5.5]),
        "not the model's belief": lambda: model.imagine(None, [5]),
        "model's belief": lambda: model.imagine(belief._replace(latents=belief.latents + 4), [5]),
        "Put one step in brackets": lambda: model.imagine(belief, 5),
        "seed takes": lambda: model.imagine(belief, [5], seed=-1),
        "Choose another --out": lambda: canter.dream(run, run.path / "config.toml/dream.png"),
        "At step 1.*NaN": lambda: canter.dream(run, "a.png", wrappers=[spoiled]),
        "a run of ppo, has no world model": lambda: tiny().world_model(),
        "not a Canter world model": lambda: canter.load_world_model(
            run.path / "seed-0/policy.safetensors"
        ),
        "Name a file ending in .png": lambda: canter.dream(run, "dream.txt"),
    }
    for words, mistake in mistakes.items():
        with pytest.raises(canter.UsageError, match=words):
            mistake()


def test_dream_draws_frames_and_curves(run):
    done = command("dream", str(run.path), "--out", "new/dream.svg", "--context", "1", "--json")
    result = json.loads(done.stdout)
    assert (result["context"], result["horizon"]) == (1, 2)
    assert result["mean_absolute_errors"]["observation.place"] == 0
    text = Path("new/dream.svg").read_text()
    assert text.count("<image") == 4 and "observation.watts" in text
    futures = canter.dream(run, "dream.gif", context=0)
    assert futures.rewards[0].tolist() == [0, 0, 50] and Image.open("dream.gif").n_frames == 3
    assert canter.dream(run, "dream.png").context == 2  # The episode is shorter than the context.


def test_dream_follows_one_of_a_vector_and_clips_as_the_learner_did(run):
    config = Path(shutil.copytree(run.path, "run"), "config.toml")
    config.write_text(config.read_text().replace('reward_clip = "auto"', "reward_clip = 7"))
    futures = canter.dream("run", "dream.png", env=gymnasium.vector.SyncVectorEnv([toys.Lamp] * 3))
    assert futures.rewards[0].tolist() == [7]


@pytest.mark.slow
def test_v2_keeps_its_schedule_and_its_model_is_usable_too():
    sizes = {name: DREAMER[name] for name in DREAMER.keys() & V2.keys()}
    sizes["replay_capacity"] = 30_000  # It keeps the random steps, which alone try waiting.
    sizes |= {"update_every": 10, "posterior_layers": 1, "head_layers": 1, "grid_channels": 4}
    rates = dict.fromkeys(("learning_rate", "actor_learning_rate", "critic_learning_rate"), 5e-3)
    copies = []
    settings = sizes | rates | {"normalize_observations": True, "normalize_rewards": True}
    with pytest.warns(match="nothing is learned yet"):
        run = train("dreamer", "toys:Lamp-v0", preset="v2", out="run", steps=4990, **settings)
    for steps, updates in [(5000, 1), (5090, 10), (5100, 11)]:
        canter.resume(run, steps=steps, progress=False)
        arrays = read_checkpoint(Path("run/seed-0"), print).state
        copies.append(arrays["agent.learner.target.stack.layers.1.finish.bias"].item())
        assert run.metrics()["gradient_steps"][-1] == updates
    assert 0 != copies[0] == copies[1] != copies[2]
    canter.resume(run, steps=20_000, progress=False)
    # Its rates are constant, so the weights only settle at a lower one.
    canter.resume(run, steps=26_000, progress=False, **dict.fromkeys(rates, 3e-4))
    # V2 does not learn an episode's final observation. Over seeds, its reward deviates by about 2.
    check_imagination(run, learned=2, reward_error=6)
