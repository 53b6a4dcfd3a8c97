"""Put the report's sections into the template."""

from __future__ import annotations

import base64
import hashlib
from dataclasses import dataclass
from importlib import resources

import jinja2
from markupsafe import Markup

from flagprof.analysis.diff.compare import Diff
from flagprof.analysis.roofline.model import Roofline
from flagprof.errors import printable
from flagprof.model.categories import Rules
from flagprof.model.summary import Run
from flagprof.output import diff as diff_text
from flagprof.output import text
from flagprof.output.report import answer, bars, heat, kernels, step_times
from flagprof.output.report.side import Side
from flagprof.version import __version__

_DIFF_ROWS = 8
_LARGEST_SVG = 500_000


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
        return cls(svg) if len(svg) <= _LARGEST_SVG else cls(plot(roofline, "png"), "image/png")


def render(runs: list[Run], plots: list[Plot], result: Diff | None, rules: Rules = ()) -> str:
    """`runs` and `plots` hold one item each, or with a diff the base's and then the new one's."""
    titles = ["base", "new"] if result else [""]
    sides = [Side.of(title, run, rules) for title, run in zip(titles, runs, strict=True)]
    script = _file("page.js")
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printable,
        loader=jinja2.FunctionLoader(_file),
    )
    environment.filters.update(
        ms=text.milliseconds, counted=text.counted, shorten=text.shorten, base64=_base64, colour=bars.colour
    )
    return environment.get_template("page.html").render(
        version=__version__,
        style=Markup(_file("page.css")),
        script=Markup(script),
        script_hash=Markup(_base64(hashlib.sha256(script.encode()).digest())),
        sides=sides,
        answer=answer.of_diff(result, sides) if result else answer.of_run(sides[0]),
        trust=[answer.trust(side) for side in sides],
        charts=step_times.charts(sides),
        breakdown=bars.breakdown(sides),
        maps=[heat.maps(side) for side in sides],
        diff=result,
        scope=result and diff_text.scope(result),
        metrics=result and diff_text.metric_rows(result),
        sections=result and diff_text.sections(result, _DIFF_ROWS, shared=True),
        waterfall=result and bars.waterfall(result, rules),
        tables=kernels.tables(sides, result, rules),
        plots=plots,
    )


def _file(name: str) -> str:
    return resources.files("flagprof.output.report").joinpath(name).read_text(encoding="utf-8")


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _printable(value: object) -> object:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
