"""Put the report's sections into the templates.

A section is a module here that gives its figures, a field of `Pane` or `DiffSection` that holds them, and a file in
templates/ that lays them out.
"""

from __future__ import annotations

import base64
import hashlib
from dataclasses import dataclass
from importlib import resources
from typing import Any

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
from flagprof.output.report import answer, bars, commands, heat, kernels, roofline, step_times, trust
from flagprof.output.report.colours import colour
from flagprof.output.report.findings import Findings
from flagprof.output.report.sheet import Tabular, Transcript
from flagprof.output.report.side import Given, Side
from flagprof.output.report.timeline import Timeline
from flagprof.version import __version__

_DIFF_ROWS = 8
_MOST_DETAIL_ROWS = 200
_STYLES = ("page", "tables", "charts", "timeline", "roofline")
_SCRIPTS = ("page", "tables", "lanes", "painter", "timeline", "steering", "roofline")
"""Each may use those before it."""


@dataclass
class Pane:
    """What the sections show of one run. A diff has two panes."""

    side: Side
    trust: trust.Trust
    chart: step_times.Chart | None
    gaps: step_times.Chart | None
    watched: Transcript
    shares: list[bars.Share]
    subdivisions: Transcript
    ranks: Transcript
    maps: list[heat.HeatMap]
    collectives: Transcript
    modules: Transcript

    @classmethod
    def of(cls, side: Side, all_sides: list[Side]) -> Pane:
        return cls(
            side=side,
            trust=trust.of_side(side),
            chart=step_times.chart(side, all_sides),
            gaps=step_times.chart_of_gaps(side, all_sides),
            watched=commands.watched_steps(side),
            shares=bars.breakdown(side, all_sides),
            subdivisions=commands.subdivisions(side),
            ranks=commands.ranks(side),
            maps=heat.maps(side, len(all_sides)),
            collectives=commands.collectives(side),
            modules=commands.modules(side),
        )


@dataclass
class RooflinePane:
    title: str
    path: str
    plot: roofline.Plot | None
    instead: Transcript
    """What is said where there is no plot."""
    kernels: kernels.KernelTable | None
    """The table that its points lead to."""


@dataclass
class DiffSection:
    """What only a report on two runs shows."""

    result: Diff
    scope: str
    waterfall: bars.Waterfall | None
    metrics: Tabular
    details: list[tuple[diff_text.Section, Tabular]]

    @classmethod
    def of(cls, result: Diff, sides: list[Side]) -> DiffSection:
        sections = diff_text.sections(result, _DIFF_ROWS, shared=True)
        return cls(
            result=result,
            scope=diff_text.scope(result),
            waterfall=bars.waterfall(result, sides),
            metrics=Tabular.of(*diff_text.metric_table(result)),
            details=[(each, Tabular.of(each.table.header, each.table.rows[:_MOST_DETAIL_ROWS])) for each in sections],
        )


def render(given: list[Given], result: Diff | None, rules: Rules = ()) -> str:
    """`given` holds one run, or with a diff the base and then the new one."""
    if result is None:
        sides = [Side(given[0], rules)]
        top = answer.of_run(sides[0])
        unit = sides[0].profile.unit if sides[0].run.has_data else Unit.KERNELS
    else:
        sides = [Side(each, rules, name, result) for name, each in zip(SideName, given, strict=True)]
        top = answer.of_diff(result, sides)
        unit = result.unit
    tables = kernels.tables(sides, result)
    found = [(each.run.path, each.roofline, each.why_no_roofline) for each in given]
    return _fill(
        "run.html",
        subject=" → ".join(_name_of(side.run) for side in sides),
        unit=unit,
        answer=top,
        findings=Findings.of(sides[0]),
        timeline=Timeline.of(sides),
        panes=[Pane.of(side, sides) for side in sides],
        diff=result and DiffSection.of(result, sides),
        kernel_tables=tables,
        rooflines=_roofline_panes(found, tables),
    )


def render_counters(rooflines: list[Roofline]) -> str:
    """For one workload that holds only counters, or for two."""
    titles = _titles(len(rooflines))
    tables = [kernels.of_counters(each, titles[index], index, len(rooflines)) for index, each in enumerate(rooflines)]
    return _fill(
        "counters.html",
        subject=" → ".join(each.path for each in rooflines),
        unit=Unit.KERNELS,
        answer=answer.of_counters(rooflines),
        findings=None,
        kernel_tables=tables,
        rooflines=_roofline_panes([(each.path, each, "") for each in rooflines], tables),
    )


def _name_of(run: Run) -> str:
    return f"{run.path} (run {run.run_id})" if run.other_runs else run.path


def _titles(sides: int) -> list[str]:
    return list(SideName) if sides > 1 else [""]


def _roofline_panes(
    found: list[tuple[str, Roofline | None, str]], tables: list[kernels.KernelTable]
) -> list[RooflinePane]:
    """`found` has each side's path, and its roofline or the reason that it has none."""
    plots = roofline.plots([each for _, each, _ in found])
    table_of = {table.side: table for table in tables}
    panes = []
    for index, (path, each, reason) in enumerate(found):
        instead = roofline.as_text(each) if each and not plots[index] else Transcript()
        instead.line(reason, text.Style.DIM)
        panes.append(RooflinePane(_titles(len(found))[index], path, plots[index], instead, table_of.get(index)))
    return panes


def _fill(template: str, **variables: Any) -> str:
    script = "\n".join(_read_file(f"scripts/{name}.js") for name in _SCRIPTS)
    style = "\n".join(_read_file(f"styles/{name}.css") for name in _STYLES)
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    fixed = {
        "version": __version__,
        "style": Markup(style),
        "script": Markup(script),
        "script_hash": Markup(script_hash),
    }
    return _environment().get_template(template).render(fixed | variables)


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printable,
        loader=jinja2.FunctionLoader(lambda name: _read_file(f"templates/{name}")),
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters.update(ms=text.milliseconds, counted=text.counted, shorten=text.shorten, colour=colour)
    return environment


def _read_file(path: str) -> str:
    return resources.files("flagprof.output.report").joinpath(path).read_text(encoding="utf-8")


def _printable(value: object) -> object:
    """Spell out the control characters in all text that comes from a file."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable(value)
    return value
