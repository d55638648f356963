import csv
import json
import os
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import toys
from helpers import POLE, command, tiny
from selenium import webdriver

import canter
from canter.cli.main import main
from canter.reporting import comparison
from canter.reporting.diagnosis import diagnose
from canter.training import logs

NASTY = "=<img src=x onerror=alert(1)>$a^$"
STEPS = np.arange(1, 1001)


def forged(name, returns, env=POLE, **metrics):
    """A run that is still training, with these episodes [seeds, 1000] and metrics."""
    shutil.copytree(tiny().path, name, ignore=shutil.ignore_patterns("*.safetensors"))
    config = Path(name, "config.toml")
    config.write_text(
        config.read_text().replace("seeds = 1", f"seeds = {len(returns)}").replace(POLE, env)
    )
    for seed, values in enumerate(returns):
        (folder := Path(name, f"seed-{seed}")).mkdir(exist_ok=True)
        for log, columns in (("episodes", {"return": values}), ("metrics", metrics)):
            table = np.column_stack([STEPS, *columns.values()])
            np.savetxt(
                folder / f"{log}.csv",
                table,
                "%.7g",
                ",",
                header=",".join(["step", *columns]),
                comments="",
            )
    return canter.load_run(name)


def test_a_finished_run_is_scored_as_it_evaluates_and_only_once(monkeypatch):
    run = tiny(seeds=3)
    [row] = canter.report(run.path, "a.json").table
    assert (row["scores"], row["measure"]) == (run.returns, "evaluation")
    assert json.loads(Path("a.json").read_text())["runs"] == [row]
    with monkeypatch.context() as patch:
        patch.setattr("canter.run.evaluate_policies", None)
        assert canter.report(run.path).table == [row]
    longer = canter.resume(run, steps=9000, progress=False)
    assert canter.report(run).table[0]["scores"] == longer.returns != row["scores"]


def test_a_killed_run_is_scored_by_its_last_tenth_in_blocks(monkeypatch):
    monkeypatch.setattr(logs, "BLOCK_BYTES", 100)
    forged("run", [STEPS, 2 * STEPS, STEPS])
    shutil.rmtree("run/seed-2")
    with Path("run/seed-0/episodes.csv").open("a") as file:
        file.write("1001,9999")
    report = canter.report("run")
    [row] = report.table
    assert (row["scores"], row["measure"], row["iqm_low"]) == ([950.5, 1901], "training", None)
    assert "Too few seeds for an interval" in report.html()


def test_methods_that_ran_on_every_task_are_also_ranked_across_them():
    for env, scale in (("a", 1), ("b", 100)):
        for epochs in (1, 2):
            config = (
                forged(f"{env}/{epochs}", np.full((3, 1000), scale * epochs), env).path
                / "config.toml"
            )
            config.write_text(config.read_text().replace("epochs = 1", f"epochs = {epochs}"))
    rows = canter.report(sorted(Path().glob("[ab]/*"))).table
    assert [(row["run"], row["iqm"]) for row in rows[:3]] == [
        ("ppo epochs=2", 1),
        ("ppo epochs=1", 0),
        ("a/2", 2),
    ]


def test_the_command_that_it_shows_repeats_the_run():
    options = {
        "env_args": {"truck_cost": 9},
        "wrappers": "toys:Tax(rate=5)",
        "log_info": "lost_sales:sum",
    }
    run = tiny("shop:Shop-v0", normalize_values=False, hidden_sizes=(), **options)
    assert main([*shlex.split(comparison.command(run.log()))[1:], "--out", "again"]) == 0
    assert canter.load_run("again").config == run.config


NOISE = np.random.default_rng(0).normal(size=1000)
RISING = STEPS / 50 + NOISE


@pytest.mark.parametrize(
    ("returns", "metrics", "finding"),
    [
        (RISING, {"entropy": 1 - STEPS / 1001, "value": STEPS / 50}, None),
        (NOISE, {}, "never moved. Try --steps 5000"),
        (10 - abs(STEPS / 50 - 10) + NOISE, {}, "fell back"),
        (RISING, {"entropy": 1 / STEPS}, "Entropy collapsed"),
        (RISING, {"value": 1.02**STEPS}, "diverging"),
        (RISING, {"approx_kl": 0 * STEPS + 0.5}, "very far"),
    ],
)
def test_known_problems_are_named_and_a_sound_run_has_none(returns, metrics, finding):
    lines = diagnose(forged("run", [returns], **metrics).log())
    assert [finding in line for line in lines] == [True] * bool(finding)


@pytest.mark.parametrize(
    ("suffix", "start"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF")]
)
def test_figures_save(suffix, start):
    canter.report(forged(NASTY, [RISING] * 3), f"a.{suffix}")
    assert Path(f"a.{suffix}").read_bytes().startswith(start)


def test_a_run_plots_and_shows_itself_in_a_notebook():
    run = forged("run", [STEPS, 3 * STEPS])
    x, y = run.plot().axes[0].lines[0].get_data()
    assert y == pytest.approx(2 * x)
    assert run.plot()._repr_png_().startswith(b"\x89PNG") and "Training return" in run._repr_html_()


def test_names_stay_text_in_the_table():
    run = tiny(toys.Ledgered, log_info=['=<b>x,"y', "length"], out=NASTY)
    canter.report(run, "a.csv")
    with Path("a.csv").open() as file:
        [row] = csv.DictReader(file)
    assert (row["run"], row["'=<b>x,\"y"], row["length"], row["iqm"]) == (
        f"'{NASTY}",
        "1",
        "0.5",
        "3",
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [(["nowhere", "--out", "a.html"], "not a run"), ([".", "--out", "a.doc"], ".html")],
)
def test_mistakes_are_named(words, message):
    done = command("report", *words)
    assert done.returncode == 2 and message in done.stderr


@pytest.mark.skipif(not shutil.which("chromedriver"), reason="It needs Chromium and its driver.")
@pytest.mark.slow
def test_a_browser_shows_the_page_wide_and_narrow():
    runs = [
        tiny(toys.Ledgered, log_info=['=<b>x,"y'], out=NASTY, seeds=3),
        tiny(toys.Ledgered, epochs=2, out="b"),
    ]
    canter.report(runs, "a.html")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or ""
    quiet = [
        "disable-background-networking",
        "disable-component-update",
        "disable-sync",
        "disable-quic",
    ]
    for word in [
        "headless",
        "no-first-run",
        "disable-gpu",
        *quiet,
        *["no-sandbox"] * (os.geteuid() == 0),
    ]:
        options.add_argument(f"--{word}")
    with webdriver.Chrome(
        options, webdriver.ChromeService(shutil.which("chromedriver"))
    ) as browser:
        for width in (1300, 360):
            size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
            browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
            browser.get(Path("a.html").absolute().as_uri())
            text = browser.find_element("tag name", "body").text
            assert NASTY in text and '=<b>x,"y' in text and "Settings that differ" in text
            assert browser.execute_script("return document.documentElement.scrollWidth") <= width
            images = browser.execute_script(
                "return [...document.images].map(x => [x.naturalWidth, x.width])"
            )
            assert len(images) == 5 and np.min(images) > 300
            assert browser.execute_script("return performance.getEntriesByType('resource')") == []
        assert browser.get_log("browser") == []
