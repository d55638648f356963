import pytest
import toys
from helpers import POLE, TINY, command, flags, results, tiny

import canter
from canter.training.settings import RunSettings


def test_a_seed_stops_at_the_return_until_it_is_told_otherwise():
    settings = {"steps": 6000, "learning_rate": 0.01, "eval_episodes": 30}
    run = tiny(toys.Sign, stop_at_return=1, **settings)
    returns, step = run.evals()["return"], run.metrics()["step"][-1]
    assert returns[-1] == 1 and (returns[:-1] < 1).all()
    assert step == run.evals()["step"][-1] == run.policy().origin["step"] < 6000
    before = results(run)
    assert results(canter.resume(run, env=toys.Sign, progress=False)) == before
    canter.resume(run, env=toys.Sign, stop_at_return="none", progress=False)
    assert results(run) == results(tiny(toys.Sign, **settings))


def test_every_seed_gets_a_turn_within_a_time_limit_and_resumes_exactly():
    settings = ["--steps", "3000", "--seeds", "3", "--log-every", "1000", *flags(TINY)]
    done = command("train", "ppo", POLE, "--time-limit", "0.001s", "--out", "run", *settings)
    assert done.returncode == 0 and "its time is up" in done.stderr
    run = canter.load_run("run")
    assert all(0 < run.metrics(seed)["step"][-1] < 1000 for seed in run.seeds)
    canter.resume(run, time_limit="1h", progress=False)
    assert results(run, 2) == results(tiny(steps=3000, seed=2, log_every=1000), 2)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90s", 90),
        ("10m", 600),
        ("2H", 7200),
        ("1h 30min", 5400),
        ("1.5d", 129600),
        (45, 45),
        ("none", None),
    ],
)
def test_times_as_people_type_them(text, seconds):
    assert RunSettings(time_limit=text).time_limit == seconds


@pytest.mark.parametrize("text", ["10ms", "1:30", "soon", "-5s", "0s", "1h30"])
def test_other_times_are_refused(text):
    with pytest.raises(canter.UsageError, match="time_limit"):
        RunSettings(time_limit=text)
