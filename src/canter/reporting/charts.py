"""A report's charts. Each draws itself on one pair of Matplotlib's axes."""

import fnmatch
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from canter.agents.algorithm import View
from canter.reporting import statistics
from canter.reporting.comparison import Entrant, Task
from canter.reporting.runs import POINTS, RunLog, SeedLog

# Okabe and Ito's, which people with any common colour blindness can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#888888")
SIZE = (5.0, 3.3)
MOST_INFO_CHARTS, LONGEST_LABEL = 8, 36
STYLE: Any = {
    "text.parse_math": False,  # A name with dollar signs is still a name.
    "svg.fonttype": "none",
    "svg.hashsalt": "canter",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "savefig.dpi": 130,
}
AGGREGATE_NAMES = {"iqm": "Interquartile mean", "median": "Median", "mean": "Mean"}
Line = tuple[np.ndarray, np.ndarray]


class Chart(NamedTuple):
    title: str
    draw: Callable[[Any], None]


def shortened(label: str) -> str:
    label = "".join(x if x.isprintable() else " " for x in label)
    return label if len(label) <= LONGEST_LABEL else f"{label[:15]}…{label[-20:]}"


def _line(seed: SeedLog, log: str, column: str, timed: bool = False) -> Line | None:
    if column not in (columns := seed.logs[log]):
        return None
    x, y = seed.seconds_at(columns["step"]) if timed else columns["step"], columns[column]
    known = np.isfinite(x) & np.isfinite(y)
    return (x[known], y[known]) if known.any() else None


def _lines(run: RunLog, log: str, column: str, timed: bool = False) -> list[Line]:
    return [line for seed in run.seeds if (line := _line(seed, log, column, timed))]


def _on_one_grid(lines: Sequence[Line]) -> Line:
    """A seed's line is held level before its first point and just after its last, and then ends."""
    grid = np.linspace(min(x[0] for x, _ in lines), max(x[-1] for x, _ in lines), POINTS)
    rows = []
    for x, y in lines:
        reach = max(np.ptp(x) / max(len(x) - 1, 1), grid[1] - grid[0])
        rows.append(np.where(grid <= x[-1] + reach, np.interp(grid, x, y), np.nan))
    return grid, np.array(rows)


def _legend(axes: Any, handles: Sequence[Any], labels: Sequence[str]) -> None:
    labels = list(map(shortened, labels))
    columns = max(60 // (max(map(len, labels)) + 6), 1)
    axes.legend(
        handles,
        labels,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=columns,
        fontsize=8,
        borderaxespad=0,
    )


def _along_steps(axes: Any, label: str) -> None:
    from matplotlib.ticker import EngFormatter

    axes.set_xlabel(label)
    axes.set_xlim(left=0)
    if "steps" in label:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _curves(named: Sequence[tuple[str, str, list[Line]]], across: str, axes: Any) -> None:
    handles = []
    for _, colour, lines in named:
        grid, rows = _on_one_grid(lines)
        centre, reach = statistics.band(rows)
        handles += axes.plot(grid, centre, color=colour, marker="" if np.ptp(grid) else ".")
        if len(rows) >= statistics.FEWEST_SEEDS:
            axes.fill_between(grid, centre - reach, centre + reach, color=colour, alpha=0.15, lw=0)
        elif len(rows) > 1:
            axes.plot(grid, rows.T, color=colour, alpha=0.35, lw=0.7)
    # With few seeds a band can be far wider than all of them, and would flatten the curves.
    values = np.concatenate([y for _, _, lines in named for _, y in lines])
    if margin := 0.15 * np.ptp(values):
        low, high = axes.get_ylim()
        axes.set_ylim(max(low, values.min() - margin), min(high, values.max() + margin))
    _along_steps(axes, across)
    _legend(axes, handles, [label for label, _, _ in named])


def _curve_chart(title: str, named: Sequence[tuple[str, list[Line]]], across: str) -> list[Chart]:
    shown = [(label, colour, x) for (label, x), colour in zip(named, COLOURS, strict=False) if x]
    return [Chart(title, functools.partial(_curves, shown, across))] if shown else []


def learning_charts(entrants: Sequence[Entrant]) -> list[Chart]:
    runs = [(x.label, x.run) for x in entrants if x.run]
    plans = [
        ("Training return", "episodes", "return", False),
        ("Training return against time", "episodes", "return", True),
        ("Evaluation return", "evals", "return", False),
    ]
    fields = list(dict.fromkeys(name for _, run in runs for name in run.info_fields))
    plans += [(name, "episodes", name, False) for name in fields[:MOST_INFO_CHARTS]]
    charts = []
    for title, log, column, timed in plans:
        named = [(label, _lines(run, log, column, timed)) for label, run in runs]
        charts += _curve_chart(title, named, "seconds of training, per seed" if timed else "steps")
    return charts


def _intervals(entrants: Sequence[Entrant], axes: Any) -> None:
    """Each run has a row for each aggregate, over dots for its seeds."""
    for place, (x, colour) in enumerate(zip(entrants, COLOURS, strict=False)):
        if not x.estimates:
            continue
        axes.plot(
            x.scores.ravel(), np.full(x.scores.size, place + 0.33), "|", color=colour, alpha=0.5
        )
        for shift, marker, found in zip(
            (-0.27, -0.07, 0.13), "osD", x.estimates.values(), strict=True
        ):
            axes.plot(found.value, place + shift, marker, color=colour, ms=4)
            if found.low is not None:
                axes.plot(found[1:], [place + shift] * 2, color=colour)
    axes.set_yticks(range(len(entrants)), [shortened(x.label) for x in entrants])
    axes.set(
        ylim=(len(entrants) - 0.4, -0.6),
        xlabel="● interquartile mean,  ■ median,  ◆ mean,  | seeds",
    )
    axes.grid(axis="y", visible=False)


def _profiles(entrants: Sequence[Entrant], axes: Any) -> None:
    every = np.concatenate([x.scores.ravel() for x in entrants])
    margin = 0.05 * (np.ptp(every) or 1)
    levels, handles, labels = (
        np.linspace(every.min() - margin, every.max() + margin, POINTS),
        [],
        [],
    )
    for x, colour in zip(entrants, COLOURS, strict=False):
        if x.scores.size:
            shares, bounds = statistics.profile(x.scores, levels)
            handles += axes.plot(levels, shares, color=colour, drawstyle="steps-post")
            labels.append(x.label)
            if bounds is not None:
                axes.fill_between(levels, *bounds, color=colour, alpha=0.17, lw=0, step="post")
    axes.set(xlabel="score", ylabel="share of seeds above it")
    _legend(axes, handles, labels)


def leaders(task: Task) -> list[Entrant]:
    """As many as there are colours."""
    return task.entrants[: len(COLOURS)]


def score_charts(entrants: Sequence[Entrant]) -> list[Chart]:
    if not any(x.scores.size for x in entrants):
        return []
    drawings = {"Final scores": _intervals, "Performance profiles": _profiles}
    return [Chart(title, functools.partial(draw, entrants)) for title, draw in drawings.items()]


def _shares(named: Sequence[tuple[str, list[Line]]], across: str, axes: Any) -> None:
    from matplotlib import colormaps

    grids, rows = zip(*(_on_one_grid(lines[:1]) for _, lines in named), strict=True)
    colours = colormaps["tab20" if len(named) > 10 else "tab10"].colors  # type: ignore[attr-defined]
    axes.stackplot(grids[0], np.concatenate(rows), colors=colours, lw=0)
    axes.set(
        ylim=(0, 1), xlim=(0, grids[0][-1]), ylabel=f"shares of {len(named)}, in the first seed"
    )
    _along_steps(axes, across)


def view_charts(run: RunLog, view: View) -> list[Chart]:
    """Empty if the run has no such columns."""
    logged = dict.fromkeys(name for seed in run.seeds for name in seed.logs[view.log])
    columns = [name for pattern in view.columns for name in fnmatch.filter(logged, pattern)]
    named = [(name, lines) for name in columns if (lines := _lines(run, view.log, name))]
    across = "gradient steps" if view.log == "pretraining" or run.is_offline else "steps"
    if view.kind == "shares" and named:
        return [Chart(view.title, functools.partial(_shares, named, across))]
    return _curve_chart(view.title, named, across)


def all_charts(tasks: Sequence[Task]) -> Iterator[Chart]:
    for task in tasks:
        shown = leaders(task)
        for chart in learning_charts(shown) + score_charts(shown):
            yield chart._replace(title=f"{chart.title}\n{shortened(task.name)}")
        for x in shown:
            for view in x.run.kind.views if x.run and x.run.kind else ():
                for chart in view_charts(x.run, view):  # type: ignore[arg-type]
                    yield chart._replace(title=f"{chart.title}\n{shortened(x.label)}")


def sheet(charts: Sequence[Chart], titled: bool = True) -> Any:
    """A figure of them all. Make and save it under `STYLE`."""
    from matplotlib.figure import Figure

    columns = min(len(charts), 2 if len(charts) <= 4 else 3) or 1
    rows = -(-len(charts) // columns) or 1
    figure = Figure((SIZE[0] * columns, SIZE[1] * rows), layout="constrained")
    if not charts:
        figure.text(0.5, 0.5, "Nothing has been logged yet.", ha="center")
    for place, chart in enumerate(charts, 1):
        chart.draw(axes := figure.add_subplot(rows, columns, place))
        axes.set_title(chart.title if titled else "", fontsize=10, pad=26 * titled)
    return figure
