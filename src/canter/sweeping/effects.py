"""A sweep's part of a report: its ranking, and what each setting did."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from canter.reporting.charts import COLOURS, Chart, shortened
from canter.reporting.page import Extra
from canter.settings import show
from canter.sweeping.records import DONE, Trial
from canter.sweeping.results import Sweep

MOST_ROWS, MOST_FAILURES, MOST_CHARTS, MOST_LEVELS = 100, 10, 24, 6


def _effect(name: str, trials: Sequence[Trial], axes: Any) -> None:
    """A dot for each trial. Where a setting has few values, a dash marks the mean of each."""
    values, done = [x.settings[name] for x in trials], np.array([x.state == DONE for x in trials])
    scores = np.array([x.progress[-1] if x.score is None else x.score for x in trials])
    numeric = all(type(value) in (int, float) for value in values)
    levels: list[Any] = sorted(set(values)) if numeric else sorted(set(map(show, values)))
    if numeric and len(levels) > MOST_LEVELS:
        places = np.array(values)
        if levels[0] > 0 and levels[-1] > 20 * levels[0]:
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter("")
    else:
        places = np.array([levels.index(value if numeric else show(value)) for value in values])
        means = {place: scores[done & (places == place)].mean() for place in set(places[done])}
        axes.plot([*means], [*means.values()], "_", color=COLOURS[1], ms=22, mew=2)
        labels = [shortened(show(level)) for level in levels]
        axes.set_xticks(range(len(levels)), labels, rotation=0 if numeric else 15)
        axes.set_xlim(-0.5, len(levels) - 0.5)
    axes.plot(places[done], scores[done], "o", color=COLOURS[0], alpha=0.6, ms=4)
    axes.plot(places[~done], scores[~done], "x", color=COLOURS[-1], ms=4)
    axes.set(
        xlabel=name + " (crosses: pruned trials, when last seen)" * (not done.all()), ylabel="score"
    )


def section(sweep: Sweep) -> Extra:
    charts = []
    for task in sweep.best:
        scored = [x for x in sweep.trials if x.task == task and (x.returns or x.progress)]
        for name in dict.fromkeys(name for trial in scored for name in trial.settings):
            having = [trial for trial in scored if name in trial.settings]
            if len({show(trial.settings[name]) for trial in having}) > 1:
                title = f"What {name} did" + f" on {task}" * (len(sweep.best) > 1)
                charts.append(Chart(title, functools.partial(_effect, name, having)))
    (header, rows), lines = sweep.table(), sweep.summary()
    failed = [f"{row[0]} failed: {row[-1]}" for row in rows if row[-1]]
    header, rows, lines = header[:-1], [row[:-1] for row in rows], lines + failed[:MOST_FAILURES]
    lines += [f"These are the first {MOST_ROWS}. ranking.csv has all."] * (len(rows) > MOST_ROWS)
    return Extra(
        f"Sweep {sweep.path.absolute().name}", lines, header, rows[:MOST_ROWS], charts[:MOST_CHARTS]
    )
