"""The geometry of a matrix on a page. Colours differ in lightness, and a finding also has an outline."""

import math
from collections import defaultdict
from typing import NamedTuple

from ringdoctor.model.findings import Matrix
from ringdoctor.model.units import figure, rate_text, unit_of

LEVELS = (
    (0.9, "90% or more"),
    (0.75, "75 to 90%"),
    (0.5, "50 to 75%"),
    (0.25, "25 to 50%"),
    (0, "under 25%"),
)
FAILED = len(LEVELS)
_MOST_CELLS, _DETAILED_UP_TO, _NUMBERS_UP_TO = 256, 32, 16
_MOST_MARKS, _MOST_TILES, _LONGEST_NAME = 512, 320, 22
_SIDE, _LINE, _CHARACTER = 768, 13, 6.8


class Cell(NamedTuple):
    """One pair of nodes on the heat map."""

    x: float
    y: float
    level: int
    text: str
    tip: str
    flagged: bool


class Label(NamedTuple):
    """A node's name, and its position along an axis."""

    at: float
    text: str
    blamed: bool


class Tile(NamedTuple):
    """One node's own rate, shown beside a large heat map."""

    name: str
    label: str
    text: str
    level: int
    blamed: bool


def _abridged(name: str) -> str:
    """Shorten a name by its domain and its middle, the parts that nodes and pods tend to share."""
    host = name.partition(".")[0]
    return host if len(host) <= _LONGEST_NAME else f"{host[:8]}…{host[-13:]}"


def _short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else _abridged(name)


class HeatMap:
    """Lays out a matrix of pairs as coloured cells.

    Beyond 256 nodes a cell stands for a block of nodes, and shows the block's worst pair.
    """

    def __init__(self, matrix: Matrix, blamed: set[str]) -> None:
        self.matrix, self._blamed = matrix, blamed
        self.block = math.ceil(len(matrix.nodes) / _MOST_CELLS)
        self._places = {node: index // self.block for index, node in enumerate(matrix.nodes)}
        count = math.ceil(len(matrix.nodes) / self.block)
        self.step = min(48, _SIDE // count)
        self.side = count * self.step
        self.detailed = len(matrix.nodes) <= _DETAILED_UP_TO
        self.unit, self._scale = unit_of(matrix.typical, matrix.kind)
        self.typical = rate_text(matrix.typical, matrix.kind)
        self.labels = self._labels()
        self.longest = max(len(_short(node)) for node in matrix.nodes)
        self.margin = round(14 + _CHARACTER * max(len(label.text) for label in self.labels))

    def level(self, value: float) -> int:
        if not value:
            return FAILED
        return next(index for index, (least, _) in enumerate(LEVELS) if value >= least * self.matrix.typical)

    def cells(self) -> list[Cell]:
        """Return the pairs to draw singly: all on a small cluster, else those behind a finding."""
        values, flagged = self.matrix.values, set(self.matrix.flagged)
        every = ((source, target) for source, row in values.items() for target in row)
        pairs = list(every) if self.detailed else self.matrix.flagged[:_MOST_MARKS]
        cells = []
        for source, target in pairs:
            value = values[source][target]
            text = self._text(value) if len(self.matrix.nodes) <= _NUMBERS_UP_TO else ""
            unit = f" {self.unit}" if value and self.matrix.kind != "reach" else ""
            x, y = self._places[target] * self.step, self._places[source] * self.step
            tip = f"{source} to {target}: {self._text(value)}{unit}"
            cells.append(Cell(x, y, self.level(value), text, tip, (source, target) in flagged))
        return cells

    def paths(self) -> dict[int, str]:
        """One path per colour, with equal neighbours joined, so that 65,000 pairs stay a small file."""
        rows: dict[int, dict[int, int]] = defaultdict(dict)
        for source, values in self.matrix.values.items():
            row = rows[self._places[source]]
            for target, value in values.items():
                row[self._places[target]] = max(self.level(value), row.get(self._places[target], 0))
        parts: dict[int, list[str]] = defaultdict(list)
        for y, row in rows.items():
            for x in (x for x in row if row.get(x - 1) != row[x]):
                length = 1
                while row.get(x + length) == row[x]:
                    length += 1
                parts[row[x]].append(f"M{x} {y}h{length}v1h-{length}z")
        return {level: "".join(parts[level]) for level in sorted(parts)}

    def tiles(self) -> list[Tile]:
        """Return a tile for each node, or for the worst ones where there are too many."""
        rates = self.matrix.per_node
        nodes = [node for node in self.matrix.nodes if node in rates]
        kept = set(sorted(nodes, key=lambda node: (node not in self._blamed, rates[node]))[:_MOST_TILES])
        reach = self.matrix.kind == "reach"
        return [
            Tile(
                n,
                _short(n),
                f"{rates[n]:.0%}" if reach else self._text(rates[n]),
                self.level(rates[n]),
                n in self._blamed,
            )
            for n in nodes
            if n in kept
        ]

    def _text(self, value: float) -> str:
        if not value:
            return "fails"
        return "ok" if self.matrix.kind == "reach" else figure(value / self._scale)

    def _labels(self) -> list[Label]:
        """The blamed nodes first, then as many evenly spaced ones as fit between them."""
        nodes = self.matrix.nodes
        stride = self.block * (
            1 if self.step >= _LINE else 1 << math.ceil(math.log2(1.8 * _LINE / self.step))
        )
        blamed = [node for node in nodes if node in self._blamed]
        labels: list[Label] = []
        for node in [*(blamed if len(blamed) <= _DETAILED_UP_TO else []), *nodes[::stride]]:
            at = (self._places[node] + 0.5) * self.step
            if all(abs(at - label.at) >= _LINE for label in labels):
                labels.append(Label(at, _short(node), node in self._blamed))
        return labels
