"""Runs that earlier releases wrote. Never regenerate one; add a folder for each new format."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import canter
from canter.demos.loading import load_demos
from canter.demos.settings import Needs
from canter.envs.environment import open_environment
from canter.envs.source import EnvSource

STORED = Path(__file__).parents[1] / "stored"
RUNS = sorted(path.parent for path in STORED.glob("*/*/config.toml"))
RECORDINGS = STORED / "format-1/recordings"


@pytest.mark.parametrize("stored", RUNS, ids=lambda path: f"{path.parent.name}/{path.name}")
@pytest.mark.slow
def test_a_stored_run_opens_acts_as_it_did_and_resumes(stored, capsys):
    run = canter.load_run(shutil.copytree(stored, "run"))
    policy, memory = run.policy(), None
    for moment in json.loads(Path("run/acted.json").read_text()):
        action, memory = policy.act(moment["observation"], memory, action_mask=moment["mask"])
        assert action == pytest.approx(moment["action"], abs=1e-4)

    before, step = Path("run/seed-0/episodes.csv").read_text(), run.metrics()["step"][-1]
    moved = {"demos": RECORDINGS / "swings.npz"} if run.config.get("demos") else {}
    canter.resume(run, steps=step + 1000, progress=False, **moved)
    assert not capsys.readouterr().err
    assert Path("run/seed-0/episodes.csv").read_text().startswith(before)
    assert run.metrics()["step"][-1] >= step + 1000


@pytest.mark.parametrize("name", ["swings.npz", "swings.hdf5", "swings-v0"])
def test_a_stored_recording_opens_whole(name):
    spec = open_environment(EnvSource.of("Pendulum-v1")).spec
    demos = load_demos(str(RECORDINGS / name), spec, Needs(transitions=True, rewards=True))
    assert demos.rows.last.tolist() == ([False] * 5 + [True]) * 2
    wanted = np.load(RECORDINGS / "swings.npz")
    assert demos.rows.reward[demos.steps + 1] == pytest.approx(wanted["rewards"])
    assert demos.read(demos.steps).observation[0].tolist() == wanted["observations"].tolist()


@pytest.mark.parametrize(
    "stored", [run for run in RUNS if (run / "dreamt.json").exists()], ids=lambda path: path.name
)
def test_a_stored_world_model_imagines_as_it_did(stored):
    model = canter.load_world_model(stored / "seed-0/world_model.safetensors")
    start = json.loads((stored / "acted.json").read_text())[0]
    belief = model.observe([start["observation"]], action_masks=[start["mask"]])
    dream, then = model.imagine(belief, [6, 5]), json.loads((stored / "dreamt.json").read_text())
    assert dream.rewards == pytest.approx(then["rewards"], abs=1e-3)
    assert dream.observations["grid"].ravel() == pytest.approx(then["grid"], abs=1e-3)


@pytest.mark.slow
def test_a_stored_sweep_opens_and_goes_on():
    before = canter.load_sweep(shutil.copytree(STORED / "sweep-1/search", "sweep"))
    assert before.winners[0]["fresh_returns"] and "trial-000" in canter.report("sweep").html()
    content = json.loads(Path("sweep/sweep.json").read_text())["design"]
    content = {name: value for name, value in content.items() if "[" not in name}
    search = {"trials": 2, "prune": False, "discount": [0.9, 0.99]}
    after = canter.sweep(content, search=search, out="sweep", progress=False)
    assert len(after.trials) == 2 and before.trials[0] in after.trials
