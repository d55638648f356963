"""Runs that earlier releases wrote. Never regenerate one; add a folder for each new format."""

import json
import shutil
from pathlib import Path

import pytest

import canter

RUNS = sorted(Path(__file__).parents[1].glob("stored/*/*"))


@pytest.mark.parametrize("stored", RUNS, ids=lambda path: f"{path.parent.name}/{path.name}")
@pytest.mark.slow
def test_a_stored_run_opens_acts_as_it_did_and_resumes(stored, capsys):
    run = canter.load_run(shutil.copytree(stored, "run"))
    policy, memory = run.policy(), None
    for moment in json.loads(Path("run/acted.json").read_text()):
        action, memory = policy.act(moment["observation"], memory, action_mask=moment["mask"])
        assert action == pytest.approx(moment["action"], abs=1e-4)

    before, step = Path("run/seed-0/episodes.csv").read_text(), run.metrics()["step"][-1]
    canter.resume(run, steps=step + 1000, progress=False)
    assert not capsys.readouterr().err
    assert Path("run/seed-0/episodes.csv").read_text().startswith(before)
    assert run.metrics()["step"][-1] >= step + 1000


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
