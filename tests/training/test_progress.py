import re
import sys

import pytest
from helpers import POLE, TINY, tiny

import canter
from canter.training.progress import curve, duration, short

STATUS = r"[\d.k]+/1k steps  [\d.kM]+ steps/s  \w+ left  "


def shown(capsys):
    canter.train("ppo", POLE, steps=1000, **TINY)
    output = capsys.readouterr()
    assert not output.out
    return output.err


def test_a_pipe_gets_the_choices_and_plain_lines(capsys):
    text = shown(capsys)
    assert "\r" not in text and "\x1b" not in text
    for pattern in (r"network +actor and critic, 8 tanh \(107 weights\)", "devices", r"memory +\d"):
        assert re.search(pattern, text)
    assert re.search(STATUS, text) and re.search(r"return [\d.]+ [▁-█]+\n$", text)


@pytest.mark.parametrize("place", ["terminal", "notebook"])
def test_a_terminal_or_notebook_gets_one_line_that_redraws(place, capsys, monkeypatch):
    if place == "terminal":
        monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    else:
        monkeypatch.setitem(sys.modules, "ipykernel", sys)
    assert re.search(f"\r{STATUS}[^\n]*\r", shown(capsys))


def test_the_callback_gets_each_row_and_may_stop_one_seed():
    calls = []

    def callback(seed, step, metrics, policy):
        calls.append((seed, step, metrics["step"], policy.origin["step"]))
        return seed == 1

    run = tiny(seeds=2, log_every=300, callback=callback)
    steps = run.metrics(0)["step"].tolist()
    assert [step // 100 for step in steps] == [3, 6, 9, 10]
    assert [call for call in calls if call[0] == 0] == [(0, step, step, step) for step in steps]
    assert len(run.metrics(1)["step"]) == 1


def test_figures_are_short():
    assert [short(x) for x in (12, 999.9, 15_300, 2e6)] == ["12", "1k", "15.3k", "2M"]
    assert [duration(x) for x in (4.2, 61, 7300)] == ["4s", "1m01s", "2h01m"]
    assert curve([0, 7, 3]) == "▁█▄"
