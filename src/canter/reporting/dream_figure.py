"""Draws real and imagined futures: frames for grids and images, and curves for vectors."""

import functools
import io
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from canter import storage
from canter.nets.settings import ObservationSettings, Picture
from canter.reporting.colours import colours
from canter.reporting.dream import Futures
from canter.reporting.files import STILL_FORMATS, format_of, save_figure
from canter.spaces import Entry

FORMATS = (*STILL_FORMATS, "gif")
MOST_CURVES, MOST_FRAMES, CURVE_COLUMNS = 32, 12, 4
REAL, IMAGINED = "#999999", "#d95f02"


class Curve(NamedTuple):
    title: str
    real: np.ndarray  # Up to the last step. It may begin with the context.
    imagined: np.ndarray


class Film(NamedTuple):
    title: str
    real: np.ndarray  # [steps, height, width, 3], from 0 to 1.
    imagined: np.ndarray


def _panels(futures: Futures, settings: ObservationSettings) -> tuple[list[Film], list[Curve]]:
    films: list[Film] = []
    curves: list[Curve] = []
    entries = zip(futures.spec.observations, futures.seen, futures.observations, strict=True)
    for entry, seen, pair in entries:
        if picture := settings.picture(entry):
            films.append(Film(entry.name, *(colours(entry, picture, x, pair[0]) for x in pair)))
            continue
        offset = 0 if entry.offset is None else entry.offset
        real, imagined = (np.concatenate([seen, pair[0]]) + offset, pair[1] + offset)
        real, imagined = (x.reshape(len(x), -1) for x in (real, imagined))
        if (size := real.shape[1]) > MOST_CURVES:  # Too many to read, so they are laid in a square.
            side = int(np.ceil(size**0.5))
            real, imagined = (
                np.pad(x, ((0, 0), (0, side**2 - size))) for x in (real[len(seen) :], imagined)
            )
            square = functools.partial(
                colours, Entry((), entry.space), Picture(side, side, 1, False)
            )
            frames = (square(x.reshape(-1, side, side), real) for x in (real, imagined))
            films.append(Film(f"{entry.name}, in rows of {side}", *frames))
        else:
            names = [f"{entry.name}[{k}]" if size > 1 else entry.name for k in range(size)]
            curves += map(Curve, names, real.T, imagined.T, strict=True)
    return films, [
        *curves,
        Curve("reward", *futures.rewards),
        Curve("continues", *futures.continues),
    ]


def _figure(films: list[Film], curves: list[Curve], context: int, moments: np.ndarray) -> Any:
    """Frames are shown at the `moments`, which count from the first imagined step."""
    from matplotlib.figure import Figure

    lines, length = -(-len(curves) // CURVE_COLUMNS), len(curves[-1].imagined)
    heights = [2.8 if len(moments) > 1 else 4.5] * len(films) + [2.0 * lines]
    figure = Figure((12, sum(heights) + 0.4), layout="constrained")
    *strips, below = figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0]
    for strip, film in zip(strips, films, strict=True):
        strip.suptitle(film.title, parse_math=False)
        axes = (
            strip.subplots(2, len(moments)) if len(moments) > 1 else strip.subplots(1, 2)[:, None]
        )
        for row, name, frames in zip(axes, ("real", "imagined"), film[1:], strict=True):
            row[0].set_ylabel(name)
            for axis, moment in zip(row, moments, strict=True):
                axis.imshow(frames[moment], interpolation="nearest", gid=name)
                axis.set(xticks=[], yticks=[])
        for axis, moment in zip(axes[0], moments, strict=True):
            axis.set_title(f"step {context + 1 + moment}", fontsize=9)
    steps, columns = np.arange(context + length + 1), min(len(curves), CURVE_COLUMNS)
    for index, curve in enumerate(curves):
        axis = below.add_subplot(lines, columns, index + 1)
        axis.plot(steps[-len(curve.real) :], curve.real, ".-", color=REAL, ms=8, lw=3, label="real")
        axis.plot(steps[-length:], curve.imagined, ".-", color=IMAGINED, ms=3, label="imagined")
        if curve.real.min() == curve.real.max():  # Or rounding errors would fill the axis.
            axis.update_datalim([(0, 0)])
        axis.axvspan(0, context, color="0.93", label="observed")
        axis.set_title(curve.title, fontsize=9, parse_math=False)
    axis.set_ylim(-0.05, 1.05)
    figure.legend(*axis.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def _animation(figure: Any, films: list[Film], context: int) -> bytes:
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from PIL import Image

    canvas, frames = FigureCanvasAgg(figure), []
    pictured = [axis for axis in figure.axes if axis.images]
    for moment in range(len(films[0].real) if films else 1):
        for axis, sequence in zip(pictured, (x for film in films for x in film[1:]), strict=True):
            axis.images[0].set_data(sequence[moment])
            axis.title.set_text(axis.get_title() and f"step {context + 1 + moment}")
        canvas.draw()
        figure.set_layout_engine("none")
        frames.append(Image.fromarray(np.asarray(canvas.buffer_rgba())[..., :3]).quantize())
    file = io.BytesIO()
    frames[0].save(file, "gif", save_all=True, append_images=frames[1:], duration=200, loop=0)
    return file.getvalue()


def futures_figure(
    futures: Futures, settings: ObservationSettings, frames: int = MOST_FRAMES
) -> Any:
    moments = np.unique(np.linspace(0, len(futures.rewards[0]) - 1, frames).astype(int))
    return _figure(*_panels(futures, settings), futures.context, moments)


def draw_futures(futures: Futures, settings: ObservationSettings, path: Path) -> None:
    if format_of(path) == "gif":
        figure, films = futures_figure(futures, settings, 1), _panels(futures, settings)[0]
        storage.write_whole(path, _animation(figure, films, futures.context))
    else:
        save_figure(futures_figure(futures, settings), path)
