import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy
import toys
from helpers import tiny

import canter
from canter import UsageError
from canter.cli.main import main

FILE = Path("policy.safetensors")
OBSERVATIONS = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    return tiny("Pendulum-v1", recurrent=True, out=tmp_path_factory.mktemp("run")).policy()


def edit_header(**changes):
    with safetensors.safe_open(FILE, "numpy") as file:
        header = json.loads(file.metadata()["canter"])
    metadata = {"canter": json.dumps(header | changes)}
    safetensors.numpy.save_file(safetensors.numpy.load_file(FILE), FILE, metadata)


def test_the_file_holds_all_that_acting_needs_and_no_critic(policy):
    policy.save(FILE)
    assert not any("critic" in name for name in safetensors.numpy.load_file(FILE))
    found, wanted = canter.load_policy(FILE).act(OBSERVATIONS[0]), policy.act(OBSERVATIONS[0])
    assert found[0] == wanted[0] and (found[1] == wanted[1]).all()


def test_predict_follows_the_protocol_of_stable_baselines3(policy):
    fresh, state = policy.predict(OBSERVATIONS, deterministic=True)
    assert fresh.shape == (5, 1)
    assert fresh[2] == pytest.approx(policy.predict(OBSERVATIONS[2], deterministic=True)[0], 1e-4)
    starts = np.array([True, False, True, False, False])
    later, _ = policy.predict(OBSERVATIONS, state, starts, deterministic=True)
    assert ((later == fresh)[:, 0] == starts).all()
    assert (policy.predict(OBSERVATIONS)[0] != policy.predict(OBSERVATIONS)[0]).any()


def test_predict_takes_batches_of_dicts_and_masks():
    policy = tiny(toys.MaskedCue).policy()
    batch = {"cue": np.ones((2, 1)), "clock": np.array([0, 3])}
    assert policy.predict(batch, action_masks=np.eye(4)[[3, 1]])[0].tolist() == [3, 1]


@pytest.mark.parametrize(
    ("observation", "memory", "message"),
    [
        ([1, 2], None, r"has the shape \(2,\)"),
        ((OBSERVATIONS[0], {}), None, "cannot read the observation"),
        ([1, 2, np.nan], None, "NaN"),
        ([1, 2, 3], np.zeros(3), "not the policy's memory"),
    ],
)
def test_bad_input_gets_no_action(policy, observation, memory, message):
    with pytest.raises(UsageError, match=message):
        policy.act(observation, memory)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda: FILE.write_bytes(FILE.read_bytes()[:9000]), "is damaged"),
        (lambda: FILE.write_bytes(b""), "is damaged"),
        (lambda: FILE.write_bytes(pickle.dumps(Path)), "not a Canter policy"),
        (lambda: safetensors.numpy.save_file({"a": np.ones(1)}, FILE), "not a Canter policy"),
        (FILE.unlink, "There is no policy"),
        (lambda: edit_header(format_version=99), "Upgrade Canter"),
        (lambda: edit_header(spec={}), "header .* is damaged"),
        (lambda: edit_header(settings={"hidden_sizes": [10**6] * 2, "num_envs": 1}), "damaged"),
    ],
)
def test_a_broken_file_gets_a_clear_error(policy, damage, message):
    policy.save(FILE)
    damage()
    with pytest.raises(UsageError, match=message):
        canter.load_policy(FILE)


@pytest.mark.parametrize(
    ("header", "remedy"),
    [
        ({"algorithm": "stranger:Agent"}, "--agent"),
        ({"origin": {"env": "stranger:Env-v0"}}, "--env"),
        ({"origin": {"env": "Pendulum-v1", "wrappers": ["stranger:Wrapper"]}}, "--wrapper"),
        ({"origin": {"env": "Pendulum-v1", "env_args": ["id='stranger:Env-v0'"]}}, "--env"),
    ],
)
def test_a_file_never_causes_an_import(policy, header, remedy, capsys):
    Path("stranger.py").write_text("open('imported', 'w')")
    policy.save(FILE)
    edit_header(**header)
    assert main(["eval", str(FILE)]) == 2
    assert remedy in capsys.readouterr().err
    assert not Path("imported").exists()


def test_a_tilde_means_home(policy, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    policy.save("~/policy.safetensors")
    assert canter.load_policy(tmp_path / "home" / FILE).origin["env"] == "Pendulum-v1"


def test_a_policy_that_has_acted_can_be_sent_to_another_process():
    policy = tiny().policy()
    action = policy.act([0, 1, 0, 1])[0]
    assert pickle.loads(pickle.dumps(policy)).act([0, 1, 0, 1])[0] == action
