"""The geometry of bus bandwidth against message size."""

import math
from typing import NamedTuple

from ringdoctor.model.bench import KINDS
from ringdoctor.model.findings import Curve
from ringdoctor.model.units import rate_text, size_text


class Mark(NamedTuple):
    """One measured point on the chart, with its tooltip."""

    x: float
    y: float
    tip: str


class Line(NamedTuple):
    """One collective's curve, with its peak as text."""

    name: str
    style: int
    marks: list[Mark]
    peak: str


class Chart:
    """Lays out the curves of one scope: axes, lines and the expected rate, in pixels."""

    width, height = 400, 230

    def __init__(self, curves: list[Curve]) -> None:
        """Scale the axes to the curves, which must share a scope and have points."""
        where = "Across nodes" if curves[0].scope == "cluster" else "Within the median node"
        self.title = f"{where}, {curves[0].ranks:,} ranks"
        powers = [math.log2(point.size) for curve in curves for point in curve.points]
        self._low = math.floor(min(powers) + 0.1)
        self._high = max(math.ceil(max(powers)), self._low + 1)
        expected = next((curve.expected for curve in curves if curve.expected), None)
        highest = max(expected or 0, 1, *(point.busbw for curve in curves for point in curve.points)) * 1.08
        magnitude = 10 ** math.floor(math.log10(highest / 5))
        step = next(size * magnitude for size in (1, 2, 5, 10) if size * magnitude * 6 >= highest)
        steps = math.ceil(highest / step)
        self._top: float = steps * step

        self.rows = [(self._y(index * step), f"{index * step / 1e9:g}") for index in range(steps + 1)]
        stride = 2 * math.ceil((self._high - self._low) / 12)
        self.columns = [
            (self._x(1 << p), size_text(1 << p)) for p in range(self._low, self._high + 1, stride)
        ]
        self.expected = (self._y(expected), rate_text(expected)) if expected else None
        self.lines = list(map(self._line, curves))

    def _x(self, size: int) -> float:
        return round(self.width * (math.log2(size) - self._low) / (self._high - self._low), 1)

    def _y(self, rate: float) -> float:
        return round(self.height * (1 - rate / self._top), 1)

    def _line(self, curve: Curve) -> Line:
        marks = [
            Mark(
                self._x(p.size), self._y(p.busbw), f"{curve.kind}, {size_text(p.size)}: {rate_text(p.busbw)}"
            )
            for p in curve.points
        ]
        style = next((index for index, kind in enumerate(KINDS) if kind == curve.kind), 0)
        return Line(curve.kind, style, marks, rate_text(max(point.busbw for point in curve.points)))
