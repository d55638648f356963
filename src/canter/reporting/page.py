"""The report as one HTML page, which needs no other file and runs no script."""

import base64
import io
from collections.abc import Sequence
from typing import Any, NamedTuple

from canter.errors import UsageError
from canter.reporting import charts, comparison, statistics
from canter.reporting.charts import Chart
from canter.reporting.comparison import Entrant, Task
from canter.reporting.diagnosis import diagnose
from canter.settings import show

MOST_DETAILED = 50  # Runs whose settings and commands are listed, for each task.
_WHY_EMPTY = {"evals": "Train with --eval-every to see this."}


class Picture(NamedTuple):
    title: str
    source: str = ""  # A data address. An SVG inside an img element cannot run or load anything.
    note: str = ""
    wide: bool = False


class Extra(NamedTuple):
    """A section that comes first, such as a sweep's ranking."""

    title: str
    lines: Sequence[str]
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    charts: Sequence[Chart]


def _address(figure: Any, kind: str = "svg") -> str:
    figure.savefig(
        file := io.BytesIO(), format=kind, metadata={"Date": None} if kind == "svg" else {}, dpi=90
    )
    media = "svg+xml" if kind == "svg" else kind
    return f"data:image/{media};base64,{base64.b64encode(file.getvalue()).decode()}"


def _pictures(drawings: Sequence[Chart]) -> list[Picture]:
    return [Picture(chart.title, _address(charts.sheet([chart], False))) for chart in drawings]


def _views(entrant: Entrant) -> list[Picture]:
    run, pictures = entrant.run, []
    assert run
    for view in run.kind.views if run.kind and run.seeds else ():
        if view.kind != "predictions":
            drawn = _pictures(charts.view_charts(run, view))
            pictures += drawn or [Picture(view.title, note=_WHY_EMPTY.get(view.log, "Not logged."))]
            continue
        try:
            pictures.append(Picture(view.title, _address(run.draw_predictions(), "png"), wide=True))
        except UsageError as error:
            pictures.append(Picture(view.title, note=str(error)))
    return pictures


def number(value: Any) -> str:
    if not isinstance(value, float):
        return "" if value is None else f"{value:,}" if isinstance(value, int) else str(value)
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"


def _section(task: Task) -> dict[str, Any]:
    shown, runs = charts.leaders(task), [x for x in task.entrants if x.run]
    scored = [x for x in shown if x.scores.size]
    return {
        "name": task.name,
        "entrants": task.entrants,
        "shown": len(shown),
        "fewest": min((len(x.scores) for x in task.entrants if x.scores.size), default=0),
        "measures": [
            comparison.MEASURES[k] for k in dict.fromkeys(x.measure for x in task.entrants)
        ],
        "fields": list(dict.fromkeys(name for x in task.entrants for name in x.info)),
        "curves": _pictures(charts.learning_charts(shown)),
        "scores": _pictures(charts.score_charts(shown)),
        "unnamed": len(runs) > 1 and any("from_python" in x.run.config for x in runs if x.run),
        "rivals": scored if len(scored) > 1 else [],
        "problems": [(x.label, line) for x in runs if x.run for line in diagnose(x.run)],
        "views": [(x.label, views) for x in shown if x.run and (views := _views(x))],
    }


def render(tasks: Sequence[Task], extras: Sequence[Extra] = ()) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("canter.reporting", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": number, "show": show, "command": comparison.command}
    every = [x for task in tasks for x in task.entrants if x.run]
    detailed = [x for task in tasks for x in task.entrants[:MOST_DETAILED] if x.run]
    return environment.get_template("page.html").render(
        extras=[(extra, _pictures(extra.charts)) for extra in extras],
        sections=list(map(_section, tasks)),
        count=len(every),
        detailed=detailed,
        differences=comparison.differences([x.run for x in detailed if x.run]),
        aggregates=charts.AGGREGATE_NAMES,
        colours=charts.COLOURS,
        statistics=statistics,
    )
