"""`report.html`: one page that needs no network and runs no script."""

import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import jinja2

from .. import units
from ..text import printable
from . import wording
from .schema import Report

_MOST_TICKS = 6


@dataclass(frozen=True)
class _Axis:
    """From zero to a round number."""

    ticks: tuple[float, ...]

    def share(self, value: float) -> float:
        return max(value, 0) / self.ticks[-1]


def render_page(report: Report) -> str:
    budget_ms = report.options.limits.budget_ms
    points = sorted(report.trade_offs, key=lambda point: point.latency_ms)
    return _template().render(
        report=report,
        model_name=Path(report.source.path).name,
        wording=wording,
        points=points,
        time_axis=_axis(report.latency.ms, budget_ms or 0, *(point.latency_ms for point in points)),
        drop_axis=_axis(0.1, report.accuracy.high, *(point.drop for point in points)),
    )


def _axis(*values: float) -> _Axis:
    top = max(value for value in values if math.isfinite(value)) or 1.0
    decade = 10.0 ** math.floor(math.log10(top / _MOST_TICKS))
    step = next(decade * factor for factor in (1, 2, 5, 10, 20) if top / (decade * factor) <= _MOST_TICKS)
    return _Axis(tuple(step * index for index in range(math.ceil(top / step) + 1)))


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"ms": units.format_ms, "bytes": units.format_bytes, "points": wording.format_points}
    return environment.get_template("report.html.jinja")
