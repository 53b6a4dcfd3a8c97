"""Put the report's sections into the template.

A section is a module here that gives its figures, a field of `Pane` or `DiffSection` that holds them, and a block of
page.html that lays them out.
"""

from __future__ import annotations

import base64
import hashlib
from dataclasses import dataclass
from importlib import resources

import jinja2
from markupsafe import Markup

from flagprof.analysis.diff.compare import Diff
from flagprof.analysis.diff.verdicts import SideName
from flagprof.analysis.roofline.model import Roofline
from flagprof.errors import printable
from flagprof.model.categories import Rules
from flagprof.model.summary import Run, Unit
from flagprof.output import diff as diff_text
from flagprof.output import text
from flagprof.output.report import answer, bars, heat, kernels, step_times, trust
from flagprof.output.report.side import Side
from flagprof.version import __version__

_DIFF_ROWS = 8
_LARGEST_SVG_BYTES = 500_000


@dataclass
class Plot:
    """A roofline's picture, or the reason that there is none."""

    image: bytes = b""
    media_type: str = "image/svg+xml"
    reason: str = ""

    @classmethod
    def of(cls, roofline: Roofline) -> Plot:
        from flagprof.output.roofline_plot import plot  # Matplotlib is slow to import.

        svg = plot(roofline, "svg")
        if len(svg) <= _LARGEST_SVG_BYTES:
            return cls(svg)
        return cls(plot(roofline, "png"), "image/png")


@dataclass
class Pane:
    """What the sections show of one run. A diff has two panes, side by side."""

    side: Side
    trust: trust.Trust
    chart: step_times.Chart
    shares: list[bars.Share]
    maps: list[heat.HeatMap]
    plot: Plot

    @classmethod
    def of(cls, side: Side, all_sides: list[Side], plot: Plot) -> Pane:
        return cls(
            side=side,
            trust=trust.of_side(side),
            chart=step_times.chart(side, all_sides),
            shares=bars.breakdown(side, all_sides),
            maps=heat.maps(side),
            plot=plot,
        )


@dataclass
class DiffSection:
    """What only a report on two runs shows."""

    result: Diff
    scope: str
    waterfall: bars.Waterfall | None
    metrics: text.Table
    details: list[diff_text.Section]

    @classmethod
    def of(cls, result: Diff, sides: list[Side]) -> DiffSection:
        return cls(
            result=result,
            scope=diff_text.scope(result),
            waterfall=bars.waterfall(result, sides),
            metrics=diff_text.metric_table(result),
            details=diff_text.sections(result, _DIFF_ROWS, shared=True),
        )


def render(runs: list[Run], plots: list[Plot], result: Diff | None, rules: Rules = ()) -> str:
    """`runs` and `plots` hold one item each, or with a diff the base's and then the new one's."""
    if result is None:
        (run,) = runs
        sides = [Side.of("", run, rules)]
        top = answer.of_run(sides[0])
        diff = None
        unit = sides[0].profile.unit if run.has_data else Unit.KERNELS
    else:
        sides = [Side.of(name, run, rules) for name, run in zip(SideName, runs, strict=True)]
        top = answer.of_diff(result, sides)
        diff = DiffSection.of(result, sides)
        unit = result.unit
    script = _read_file("page.js")
    template = _environment().get_template("page.html")
    return template.render(
        version=__version__,
        style=Markup(_read_file("page.css")),
        script=Markup(script),
        script_hash=Markup(_base64(hashlib.sha256(script.encode()).digest())),
        subject=" → ".join(run.path for run in runs),
        unit=unit,
        answer=top,
        panes=[Pane.of(side, sides, plot) for side, plot in zip(sides, plots, strict=True)],
        diff=diff,
        kernel_tables=kernels.tables(sides, result),
    )


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printable,
        loader=jinja2.FunctionLoader(_read_file),
    )
    environment.filters.update(
        ms=text.milliseconds, counted=text.counted, shorten=text.shorten, base64=_base64, colour=bars.colour
    )
    return environment


def _read_file(name: str) -> str:
    return resources.files("flagprof.output.report").joinpath(name).read_text(encoding="utf-8")


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _printable(value: object) -> object:
    """Spell out the control characters in all text that comes from a file."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable(value)
    return value
