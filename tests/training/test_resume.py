import errno
import os
import resource
import signal
import subprocess
from pathlib import Path

import pytest
import toys
from helpers import COMMAND, POLE, TINY, command, flags, results, tiny, wait_for

import canter
from canter import UsageError

CHECKPOINT = Path("run/seed-0/checkpoint.safetensors")


def resume(run="run", **changes):
    return canter.resume(run, progress=False, **changes)


def halfway(seed, step, metrics, policy):
    return step >= 500


@pytest.fixture
def launch():
    processes = []

    def start(*words, program=COMMAND):
        options = {"stderr": subprocess.PIPE, "text": True, "start_new_session": True}
        processes.append(subprocess.Popen([*program, *words], **options))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()
        process.stderr.close()


def logged():
    path = Path("run/seed-0/episodes.csv")
    return path.stat().st_size if path.exists() else 0


@pytest.mark.parametrize(
    ("env", "more"), [(POLE, {"seeds": 2}), ("CartPole-v1", {"env_workers": 1})]
)
@pytest.mark.slow
def test_kills_at_any_moment_change_nothing(launch, env, more):
    settings = TINY | more | {"steps": 60_000, "log_every": 100, "checkpoint_every": 0}
    saving = CHECKPOINT.with_name(CHECKPOINT.name + ".partial")
    moments = [
        Path("run/config.toml").exists,
        lambda: logged() > 2000 and saving.exists(),
        lambda: logged() > 6000,
    ]
    words = ["train", "ppo", env, "--out", "run", *flags(settings)]
    for moment in moments:
        process = launch(*words)
        wait_for(moment)
        process.kill()
        assert process.wait() == -signal.SIGKILL
        words = ["resume", "run"]
    run, whole = resume(checkpoint_every=60), tiny(env, **settings | {"checkpoint_every": 60})
    for seed in run.seeds:
        assert results(run, seed) == results(whole, seed)


@pytest.mark.parametrize(
    ("number", "env"), [(signal.SIGINT, "toys:Lottery-v0"), (signal.SIGTERM, POLE)]
)
@pytest.mark.slow
def test_a_signal_saves_and_a_second_writer_is_refused(launch, number, env):
    process = launch("train", "ppo", env, "--out", "run", "--steps", "1e9", *flags(TINY))
    wait_for(lambda: logged() > 100)
    with pytest.raises(UsageError, match="Another process is training"):
        resume()
    process.send_signal(number)
    errors = process.communicate()[1]
    assert process.returncode == 130
    assert "canter resume run" in errors and "Traceback" not in errors
    assert saved_all_that_was_logged()


def saved_all_that_was_logged():
    run = canter.load_run("run")
    return run.policy().origin["step"] >= run.episodes()["step"][-1] > 0


def test_a_closed_pipe_does_not_cost_the_save(launch):
    process = launch("train", "ppo", POLE, "--out", "run", "--steps", "1e9", *flags(TINY))
    process.stderr.close()
    wait_for(lambda: logged() > 100)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    assert saved_all_that_was_logged()


@pytest.mark.slow
def test_ctrl_c_saves_although_it_ends_the_simulators_processes(launch):
    code = "import canter, gymnasium as g; envs = g.make_vec('CartPole-v1', 4, 'async')\n"
    code += f"canter.train('ppo', envs, out='run', steps=1e9, **{TINY})"
    process = launch("-c", code, program=COMMAND[:1])
    wait_for(lambda: logged() > 100)
    os.killpg(process.pid, signal.SIGINT)
    assert "Interrupted and saved" in process.communicate(timeout=60)[1]
    assert saved_all_that_was_logged()


@pytest.mark.parametrize("more", [{"env_workers": 0}, {"env_workers": 1, "seeds": 2}])
@pytest.mark.slow
def test_a_second_ctrl_c_ends_a_step_that_hangs(launch, more):
    env = ["toys:Faulty-v0", "--env-arg", "fault=hang"]
    process = launch("train", "ppo", *env, "--out", "run", *flags(TINY | more))
    wait_for(lambda: Path("hung").exists() and logged() > 100)
    wait_for(lambda: process.send_signal(signal.SIGINT) or process.poll() is not None, pause=1.5)
    assert process.returncode == 130
    assert saved_all_that_was_logged()


@pytest.mark.parametrize("env", ["HalfCheetah-v5", "LunarLander-v3", "Taxi-v4", "Blackjack-v1"])
@pytest.mark.slow
def test_simulators_that_cannot_be_copied_resume_exactly(env):
    assert results(resume(tiny(env, callback=halfway))) == results(tiny(env))


def test_an_episode_that_cannot_be_replayed_is_dropped_aloud(capsys):
    run = tiny("toys:Unseeded-v0", env_args={"length": 50}, callback=halfway)
    resume(run)
    assert "4 of 4 open episodes could not be replayed" in capsys.readouterr().err
    assert set(run.episodes()["length"]) == set(run.episodes()["return"]) == {50}


def test_resuming_a_finished_run_changes_no_file():
    def files():
        return {path: path.read_bytes() for path in Path("run").rglob("*.*")}

    tiny("CartPole-v1", out="run")
    before = files()
    for _ in range(5):
        resume()
    assert files() == before


def test_a_larger_budget_applies_and_says_what_schedules_do(capsys):
    tiny(out="run")
    run = canter.resume("run", steps="2k", seeds=2)
    assert "Schedules now span the new budget" in capsys.readouterr().err
    assert run.config["steps"] == 2000
    assert all(2000 <= run.metrics(seed)["step"][-1] < 2064 for seed in (0, 1))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hidden_sizes": 9}, "hidden_sizes .* was 8"),
        ({"steps": 300}, "For 300 more"),
        ({"seed": 1}, "seed .* was 0"),
        ({"env": "Acrobot-v1"}, "env .* was CartPole-v1"),
        ({"env": toys.Counter}, "does not fit the environment"),
    ],
)
def test_what_cannot_change_is_refused_by_name_and_the_run_still_resumes(changes, message):
    tiny("CartPole-v1", out="run", callback=halfway)
    config = Path("run/config.toml").read_text()
    with pytest.raises(UsageError, match=message):
        resume(**changes)
    assert Path("run/config.toml").read_text() == config
    assert resume().metrics()["step"][-1] >= 1000


def test_an_edit_of_the_config_is_a_change_too():
    config = tiny(out="run").path / "config.toml"
    config.write_text(config.read_text().replace("epochs = 1", "epochs = 2"))
    with pytest.raises(UsageError, match=r"epochs .* was 1"):
        resume()


def test_an_environment_from_python_is_passed_again():
    tiny(toys.Lottery, out="run", callback=halfway)
    with pytest.raises(UsageError, match="Pass env= again"):
        resume()
    with pytest.raises(UsageError, match=r"env_args .* cannot become"):
        resume(env=toys.Lottery, env_args={"cost": 1})
    assert results(resume(env=toys.Lottery)) == results(tiny(toys.Lottery))


def test_half_a_checkpoint_gives_way_to_the_one_before(capsys):
    tiny(out="run", checkpoint_every=0, callback=halfway)
    os.truncate(CHECKPOINT, CHECKPOINT.stat().st_size // 2)
    assert results(resume()) == results(tiny())
    assert "is damaged" in capsys.readouterr().err


def test_a_full_disk_is_reported_and_loses_nothing(monkeypatch):
    tiny(out="run", callback=halfway)

    def full(descriptor):
        if os.fstat(descriptor).st_size >= CHECKPOINT.stat().st_size - 100:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="checkpoint"):
        patch.setattr(os, "fsync", full)
        resume()
    assert results(resume()) == results(tiny())


@pytest.mark.slow
def test_the_command_line_says_what_to_do_about_a_write_that_fails():
    tiny(out="run", callback=halfway)
    size = CHECKPOINT.stat().st_size // 2
    code = f"import resource, sys; resource.setrlimit({resource.RLIMIT_FSIZE}, ({size}, {size}))\n"
    code += "from canter.cli.main import main; sys.exit(main(['resume', 'run']))"
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    done = subprocess.run([COMMAND[0], "-c", code], capture_output=True, text=True, env=environment)
    assert done.returncode == 1
    assert "Free some disk space" in done.stderr and "Traceback" not in done.stderr
    assert command("resume", "run").returncode == 0
    assert results("run") == results(tiny())


def test_train_never_overwrites():
    before = results(tiny(out="run"))
    with pytest.raises(UsageError, match="canter resume run"):
        tiny(out="run", seed=1)
    with pytest.raises(UsageError, match="not an empty folder"):
        tiny(out="run/seed-0")
    assert results("run") == before


def test_only_seeds_that_never_began_can_be_dropped():
    config = tiny(out="run", seeds=2).path / "config.toml"
    config.write_text(config.read_text().replace("seeds = 2", "seeds = 200"))
    with pytest.raises(UsageError, match="cannot fall to 1"):
        resume(seeds=1)
    assert resume(seeds=2).seeds == [0, 1]
