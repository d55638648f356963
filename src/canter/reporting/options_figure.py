"""Draws episodes as timelines coloured by option and, for FourRooms, a map for each option."""

from typing import Any

import numpy as np

from canter.envs.native.four_rooms import FLOOR, MOVES, PLACES
from canter.reporting.options import OptionUse, Rooms

WIDTH, MAP_COLUMNS, LEGEND_COLUMNS = 11, 4, 8
BAR, MARK, GAP = 5, 2, 2  # Rows of pixels in an episode's line.


def _colours(count: int) -> np.ndarray:
    from matplotlib import colormaps

    if count > 20:
        return colormaps["turbo"](np.linspace(0.05, 0.95, count))[:, :3]
    return colormaps["tab10" if count <= 10 else "tab20"](np.arange(count))[:, :3]


def _timelines(part: Any, use: OptionUse, colours: np.ndarray) -> None:
    from matplotlib.patches import Patch

    episodes, longest = len(use.options), max(map(len, use.options))
    lines = np.ones((episodes, BAR + MARK + GAP, longest, 3), np.float32)
    for line, options, chosen in zip(lines, use.options, use.chosen, strict=True):
        line[:BAR, : len(options)] = colours[options]
        line[BAR : BAR + MARK, np.flatnonzero(chosen)] = 0.2
    axis, area = part.subplots(), (0, longest, episodes - 0.3, -0.3)
    axis.imshow(lines.reshape(-1, longest, 3), aspect="auto", interpolation="nearest", extent=area)
    axis.set(xlabel="step", ylabel="episode", yticks=range(episodes), frame_on=False)
    axis.xaxis.get_major_locator().set_params(integer=True)
    returns = axis.secondary_yaxis("right", ylabel="return", frame_on=False)
    returns.set_yticks(range(episodes), [f"{value:.4g}" for value in use.returns])
    axis.set_title(f"{use} A dark mark shows each choice.")
    keys = [
        Patch(color=colour, label=f"{option}: {share:.0%}")
        for option, (colour, share) in enumerate(zip(colours, use.shares, strict=True))
    ]
    title = "option: share of these steps"
    part.legend(handles=keys, loc="outside lower center", ncols=LEGEND_COLUMNS, title=title)


def _maps(part: Any, rooms: Rooms, colours: np.ndarray, lines: int) -> None:
    from matplotlib import colormaps

    shades, (rows, columns) = colormaps["YlOrRd"].with_extremes(bad="0.35"), np.transpose(PLACES)
    walked = np.arange(len(PLACES)) != rooms.goal
    for option, colour in enumerate(colours):
        axis = part.add_subplot(lines, MAP_COLUMNS, option + 1, xticks=[], yticks=[])
        chances = np.full(FLOOR.shape, np.nan)
        chances[FLOOR] = np.where(walked, rooms.terminations[:, option], 0)
        image = axis.imshow(chances, cmap=shades, vmin=0, vmax=1)
        down, right = np.array(MOVES)[rooms.actions[walked, option]].T
        style = {"angles": "xy", "scale_units": "xy", "scale": 1.4, "width": 0.009}
        axis.quiver(columns[walked], rows[walked], right, down, pivot="middle", **style)
        axis.plot(*PLACES[rooms.goal][::-1], "*", color="green", markersize=12)
        axis.set_title(f"option {option}", color=colour, fontweight="bold")
    part.colorbar(image, ax=part.axes, shrink=min(0.9, 1.5 / lines), label="chance of stopping")


def options_figure(use: OptionUse) -> Any:
    from matplotlib.figure import Figure

    colours, lines = _colours(use.count), -(-use.count // MAP_COLUMNS)
    heights = [1.5 + 0.22 * (len(use.options) + use.count / LEGEND_COLUMNS)]
    heights += [2.7 * lines] if use.rooms else []
    figure = Figure((WIDTH, sum(heights)), layout="constrained")
    parts = figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0]
    _timelines(parts[0], use, colours)
    if use.rooms:
        _maps(parts[1], use.rooms, colours, lines)
    return figure
