"""A matrix in few characters, for terminals and Markdown. The larger the cluster, the less each pair gets."""

from collections.abc import Callable

from ringdoctor.model.findings import Matrix, Report
from ringdoctor.model.names import fold
from ringdoctor.model.units import figure, rate_text, unit_of
from ringdoctor.report.phrases import one_line

Highlight = Callable[[str], str]

_NUMBERS_UP_TO, _PAIRS_UP_TO, _ROW = 12, 48, 64
_SHADES = ((0.9, "#"), (0.75, "+"), (0.5, "-"), (0, "_"))


def worth_showing(report: Report) -> list[Matrix]:
    """Return the matrices that add to the findings: rates, and failed probes among three nodes or more."""
    return [m for m in report.matrices if m.kind != "reach" or (m.flagged and len(m.nodes) > 2)]


def lines(matrix: Matrix, highlight: Highlight = str) -> list[str]:
    """Draw a matrix as text: numbers on a small cluster, then a shade per pair, then a shade per node."""
    if len(matrix.nodes) > _PAIRS_UP_TO:
        return _by_node(matrix, highlight)
    unit, scale = unit_of(matrix.typical, matrix.kind)
    numbers = matrix.kind != "reach" and len(matrix.nodes) <= _NUMBERS_UP_TO

    def text(value: float | None) -> str:
        return figure(value / scale) if numbers and value else _shade(matrix, value)

    cells = {s: [text(matrix.values.get(s, {}).get(t)) for t in matrix.nodes] for s in matrix.nodes}
    spaced = len(matrix.nodes) <= _NUMBERS_UP_TO
    width = max(len(cell) for row in cells.values() for cell in row) + 2 if spaced else 1
    names = [f"{number:2} {one_line(node)}" for number, node in enumerate(matrix.nodes, 1)]
    margin, flagged = max(map(len, names)) + 1, set(matrix.flagged)
    heading = (str(number if spaced else number % 10).rjust(width) for number in range(1, len(names) + 1))
    rows = [" " * margin + "".join(heading)]
    for name, source in zip(names, matrix.nodes, strict=True):
        row = (
            (highlight if (source, target) in flagged else str)(cell.rjust(width))
            for target, cell in zip(matrix.nodes, cells[source], strict=True)
        )
        rows.append(name.ljust(margin) + "".join(row))
    key = f"{unit}, X failed" if numbers else _key(matrix)
    return [*rows, f"From row to column: {key}, . not measured"]


def _shade(matrix: Matrix, value: float | None) -> str:
    if not value:
        return "." if value is None else "X"
    return next(shade for least, shade in _SHADES if value >= least * matrix.typical)


def _key(matrix: Matrix) -> str:
    if matrix.kind == "reach":
        return "# connects, X fails"
    return f"# 90% of {rate_text(matrix.typical, matrix.kind)} or more, + 75%, - 50%, _ less, X failed"


def _by_node(matrix: Matrix, highlight: Highlight) -> list[str]:
    rows = []
    for start in range(0, len(matrix.nodes), _ROW):
        nodes = matrix.nodes[start : start + _ROW]
        shades = (_shade(matrix, matrix.per_node.get(node)) for node in nodes)
        row = "".join(shade if shade in "#+." else highlight(shade) for shade in shades)
        label = one_line(fold(nodes))
        if len(label) >= 32:
            label = f"from {one_line(nodes[0])}"
        padding = " " * (_ROW - len(nodes))
        rows.append(f"{row}{padding}  {label}")
    key = (
        "# 90% of its pairs connect, + 75%, - 50%, _ fewer, X none"
        if matrix.kind == "reach"
        else _key(matrix)
    )
    return [*rows, f"One node each: {key}"]
