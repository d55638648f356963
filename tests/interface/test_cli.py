import json
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import POLE, TINY, command, flags

from canter.agents.registry import BUILT_IN
from canter.cli.main import main
from canter.settings import flag
from canter.training.settings import RunSettings

SMALL = ["--steps", "1k", *flags(TINY)]


@pytest.fixture
def ask(capfd):
    def ask(*words):
        assert main([*words, "--json"]) == 0
        return json.loads(capfd.readouterr().out)

    return ask


def test_train_resume_and_eval_agree(ask):
    trained = ask("train", "ppo", POLE, *SMALL, "--seed", "3", "--seeds", "2")
    run = Path(trained["run"])
    assert run.parent == Path("runs") and trained["seeds"] == [3, 4]
    assert ask("eval", str(run))["returns"] == trained["returns"]
    assert ask("eval", f"{run}/seed-4/policy.safetensors")["returns"] == trained["returns"][1:]
    assert ask("eval", str(run), "--env", "CartPole-v1", "--episodes", "3")["env"] == "CartPole-v1"
    assert ask("resume", str(run), "--steps", "2e3")["returns"] != trained["returns"]
    assert ask("train", "--config", f"{run}/config.toml", "--steps", "1k") == trained | {
        "run": str(max(Path("runs").iterdir(), key=lambda path: path.stat().st_mtime))
    }


def test_arguments_and_wrappers_are_kept_and_may_be_changed_in_eval(ask):
    env = ["toys:Counter-v0", "--env-arg", "length=4", "--wrapper", "toys:Tax(rate=3)"]
    assert ask("train", "ppo", *env, *SMALL, "--out", "run")["returns"] == [-8]
    assert ask("eval", "run", "--env-arg", "length=2")["returns"] == [-4]
    assert ask("eval", "run", "--env", "Counter-v0")["returns"] == [-8]


def test_success_is_reported_where_info_has_it(ask):
    result = ask("train", "ppo", "toys:Lottery-v0", *SMALL)
    assert result["success_rates"] == [pytest.approx((100 - result["returns"][0]) / 99)]


@pytest.mark.slow
def test_standard_output_holds_the_result_alone_and_the_module_is_found_here():
    Path("mine.py").write_text("import toys; print('imported')")
    done = command("train", "ppo", "mine:Chatty-v0", *SMALL, "--env-workers", "1", "--json")
    assert json.loads(done.stdout)["returns"] == [3]
    assert "from below Python" in done.stderr


@pytest.mark.slow
def test_an_environments_exception_keeps_its_traceback():
    done = command("train", "ppo", "toys:Faulty-v0", "--env-arg", "fault=exception")
    assert done.returncode == 1
    assert "toys.py" in done.stderr and "ZeroDivisionError" in done.stderr


def test_check_fails_on_an_error(ask, capfd):
    assert ask("check", "CartPole-v1")["ok"]
    assert main(["check", "toys:Faulty-v0", "--env-arg", "fault=reward"]) == 2
    assert "NaN" in capfd.readouterr().out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("trian", "Did you mean train"),
        ("train", "No algorithm"),
        ("train ppo", "No environment"),
        ("train CartPole-v1", "no algorithm 'CartPole-v1'"),
        ("train ppo CartPole-v1 --learning-rat 1", "Did you mean --learning-rate"),
        ("train ppo CartPole-v1 --gamma 0.9", "Did you mean --discount"),
        ("train ppo CartPole-v1 --learning_rate=-1e-3", "must be above 0"),
        ("train ppo CartPole-v1 --steps", "expected one argument"),
        ("train a2c CartPole-v1 --epochs 3", "--epochs is not an option"),
        ("train ppo CartPole-v1 --config absent.toml", "Cannot read absent.toml"),
        ("train --config absent.toml", "Cannot read absent.toml"),
        ("resume absent", "absent is not a run"),
        ("eval absent", "There is no run or policy file 'absent'"),
    ],
)
def test_a_mistake_gets_status_2_and_a_message(words, message, capfd):
    assert main(words.split()) == 2
    output = capfd.readouterr()
    assert message in output.err and not output.out


@pytest.mark.parametrize("name", BUILT_IN)
def test_help_explains_every_setting_without_heavy_imports(name):
    words = [sys.executable, "-X", "importtime", "-m", "canter", "train", name, "--help"]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    text = "".join(done.stdout.split())
    for field in (BUILT_IN[name].fields() | RunSettings.fields()).values():
        assert flag(field.name) in text
        assert field.help and "".join(field.help.split()) in text
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert not imported & {"jax", "numpy", "gymnasium"}
