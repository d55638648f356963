"""A comparison of runs, and the files that it can be saved as."""

import contextlib
import functools
import html
import io
import json
import warnings
from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from canter import storage
from canter.imports import import_extra
from canter.reporting import charts, comparison, page
from canter.reporting.files import DRAWING, check_destination, format_of, save_figure
from canter.reporting.runs import RunLog
from canter.training.logs import csv_line, with_info

FORMATS = ("html", "png", "svg", "pdf", "csv", "json")


def check_report_destination(path: Path) -> None:
    needs = {} if format_of(path) in ("csv", "json") else DRAWING | {"jinja2": "report"}
    check_destination(path, "report", FORMATS, needs)


@contextlib.contextmanager
def _styled() -> Iterator[None]:
    with (
        import_extra("matplotlib", "report", "A report").rc_context(charts.STYLE),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")  # A browser has more fonts.
        yield


def _png(figure: Any) -> bytes:
    figure.savefig(file := io.BytesIO(), format="png")
    return file.getvalue()


class RunReport:
    """In a notebook, it shows itself as the page."""

    def __init__(
        self, runs: Sequence[RunLog], measure: str, extras: Sequence[page.Extra] = ()
    ) -> None:
        self._tasks, self._extras = comparison.compare(runs, measure), extras

    @property
    def table(self) -> list[dict[str, Any]]:
        """A row for each run: its seeds' scores, their aggregates and the intervals of those."""
        return comparison.table(self._tasks)

    def figure(self) -> Any:
        """All of the charts, as one Matplotlib figure."""
        with _styled():
            first = [chart for extra in self._extras for chart in extra.charts]
            figure = charts.sheet([*first, *charts.all_charts(self._tasks)])
            figure.draw_without_rendering()  # So that its ticks too are made in this style.
        figure._repr_png_ = functools.partial(_png, figure)  # Notebooks need no pyplot for that.
        return figure

    def html(self) -> str:
        import_extra("jinja2", "report", "A report")
        with _styled():
            return page.render(self._tasks, self._extras)

    def _csv(self) -> str:
        rows = self.table
        fields = dict.fromkeys(name for row in rows for name in row["info"])
        flat = [
            with_info(
                {k: x for k, x in row.items() if k not in ("scores", "info")},
                {name: row["info"].get(name) for name in fields},
            )
            for row in rows
        ]
        return "".join(map(csv_line, [*flat[:1], *(row.values() for row in flat)]))

    def save(self, path: str | PathLike[str]) -> None:
        """As a page (.html), its charts (.png, .svg, .pdf) or its table (.csv, .json)."""
        check_report_destination(place := Path(path).expanduser())
        texts = {
            "html": self.html,
            "csv": self._csv,
            "json": lambda: json.dumps({"runs": self.table}, indent=1),
        }
        if text := texts.get(format_of(place)):
            storage.write_whole(place, text().encode(errors="replace"))
        else:
            with _styled():
                save_figure(self.figure(), place)

    def _repr_html_(self) -> str:
        style = "width: 100%; height: 700px; border: 0"
        return f'<iframe sandbox style="{style}" srcdoc="{html.escape(self.html())}"></iframe>'

    def __str__(self) -> str:
        lines = []
        for task in self._tasks:
            lines.append(task.name)
            for x in task.entrants[: page.MOST_DETAILED]:
                lines.append(f"  {x.label}: {_summary(x)}")
        return "\n".join(lines)


def _summary(entrant: comparison.Entrant) -> str:
    if not entrant.estimates:
        return "no score yet"
    value, low, high = map(page.number, entrant.estimates["iqm"])
    reach = f"{low} to {high}" if low else "too few seeds for an interval"
    return f"interquartile mean {value} ({reach}), {entrant.measure}"
