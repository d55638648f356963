"""Pictures of Canter's own environments, for videos."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from canter.imports import import_extra

WIDTH, HEIGHT, SMOOTHING = 480, 320, 2
PAPER, INK, BODY, GOAL = (250, 250, 247), (70, 70, 78), (0, 114, 178), (230, 159, 0)
Colour = tuple[int, int, int]


def scene(
    centre: complex, width: float, strokes: Iterable[tuple[Any, float, Colour]]
) -> np.ndarray:
    """Draws lines with round ends, each through points x + iy and of some thickness."""
    images, pens = (import_extra(f"PIL.{x}", "video", "Rendering") for x in ("Image", "ImageDraw"))
    image = images.new("RGB", (WIDTH * SMOOTHING, HEIGHT * SMOOTHING), PAPER)
    draw, scale = pens.Draw(image), image.width / width
    for points, thickness, colour in strokes:
        places = (np.atleast_1d(points) - centre).conj() * scale + complex(*image.size) / 2
        pairs = [(float(place.real), float(place.imag)) for place in places]
        draw.line(pairs * 2 if len(pairs) == 1 else pairs, colour, round(thickness * scale))
        for end in (pairs[0], pairs[-1]):
            draw.circle(end, thickness * scale / 2, colour)
    return np.asarray(image.reduce(SMOOTHING))


def cells(floor: np.ndarray, goal: Any, agent: Any) -> np.ndarray:
    """A pixel for each cell. The two are a row and a column."""
    frame = np.where(floor[..., None], PAPER, INK).astype(np.uint8)
    frame[tuple(goal)], frame[tuple(agent)] = GOAL, BODY
    return frame
