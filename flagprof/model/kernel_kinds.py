"""Find the kernels whose operator says more about them than their name does."""

from __future__ import annotations

import numpy as np

from flagprof.model.categories import Rules, categorise, category_by_operator
from flagprof.model.events import NONE, Integers, Strings
from flagprof.model.operators import innermost_operators
from flagprof.model.timeline import Timeline


class KernelKinds:
    """A kind is a kernel's name, with the category that its operator gives it, if any.

    The first kinds are the trace's strings, so a kernel whose operator says nothing has its `name` as its kind.
    """

    def __init__(self, timeline: Timeline) -> None:
        trace = timeline.trace
        self.of_kernels: Integers = trace.kernels["name"].astype(np.int64)
        self.names = list(trace.strings)
        self.by_operator: dict[int, str] = {}
        """For each of the further kinds, the category that the operator gives."""
        self._kinds: dict[tuple[int, str], int] = {}
        if not len(trace.operators):
            return
        categories = Strings()
        category_of_name = np.zeros(len(trace.strings), np.int64)
        for index in trace.name_indexes(trace.kernels):
            category_of_name[index] = categories[categorise(trace.strings[index])]
        category_of_kernel = category_of_name[trace.kernels["name"]]
        operator_names = trace.name_indexes(trace.operators)
        for category, number in categories.items():
            given = {index: category_by_operator(category, trace.strings[index]) for index in operator_names}
            telling = {index: other for index, other in given.items() if other}
            if telling:
                self._refine(timeline, np.flatnonzero(category_of_kernel == number), telling)

    def spelling(self, kind: int) -> tuple[str, str | None]:
        """Its name, and the category that its operator gives."""
        return self.names[kind], self.by_operator.get(kind)

    def category(self, kind: int, rules: Rules) -> str:
        return categorise(self.names[kind], rules, self.by_operator.get(kind))

    def _refine(self, timeline: Timeline, kernel_rows: Integers, telling: dict[int, str]) -> None:
        """`telling` has the category that each operator's name gives to these kernels."""
        trace = timeline.trace
        is_telling = np.zeros(len(trace.strings), bool)
        is_telling[list(telling)] = True
        operators = trace.operators.compress(is_telling[trace.operators["name"]])
        operator_rows = innermost_operators(timeline, kernel_rows, operators)
        is_inside = operator_rows != NONE
        kernel_rows = kernel_rows[is_inside]
        operator_names = operators["name"][operator_rows[is_inside]]
        pairs = zip(self.of_kernels[kernel_rows].tolist(), operator_names.tolist(), strict=True)
        self.of_kernels[kernel_rows] = [self._kind(name, telling[operator]) for name, operator in pairs]

    def _kind(self, name: int, category: str) -> int:
        if (name, category) not in self._kinds:
            self._kinds[name, category] = len(self.names)
            self.by_operator[len(self.names)] = category
            self.names.append(self.names[name])
        return self._kinds[name, category]
