"""Runs every example of every page, in order, in a copy of `examples/`."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from canter.agents.registry import BUILT_IN

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
ELSEWHERE = ("make", "pip ", "python benchmarks/")  # These install, or take many minutes.


def examples(page):
    blocks = re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
    for language, text in blocks:
        if language == "python":
            yield [sys.executable, "-c", text]
        else:
            lines = [line for line in text.splitlines() if not line.startswith(ELSEWHERE)]
            yield from (["sh", "-c", line] for line in lines)


@pytest.mark.parametrize("page", [p for p in PAGES if any(examples(p))], ids=lambda p: p.name)
@pytest.mark.slow
def test_examples_run(page):
    shutil.copytree(ROOT / "examples", ".", dirs_exist_ok=True)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "PYTHONPATH": ""}
    for words in examples(page):
        done = subprocess.run(words, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, f"{words[-1]}\n{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        text = (page.parent / (target or page.name)).read_text("utf-8", "replace")
        headings = re.findall(r"^#+ (.*)", text.lower().replace("'", ""), re.M)
        assert not anchor or anchor in [heading.replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_algorithm_has_the_same_page(name):
    page = ROOT / "docs" / f"{'actor-critic' if name in ('ppo', 'a2c') else name}.md"
    headings = re.findall(r"^## (.*)", page.read_text("utf-8"), re.M)
    assert headings[:5] == ["Spaces", "Example", "Settings", "Results", "Departures"]
