"""A Python syntax tree that knows each node's parents, and its place in the file."""

import ast
import re
from array import array
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate

from ringdoctor.lint.text.placed import Text

_Scope = ast.Module | ast.FunctionDef | ast.AsyncFunctionDef
_KNOWN_PACKAGES = ("os", "ray", "subprocess", "torch")


def dotted(node: ast.AST) -> str:
    """`a.b.c`, as far as the expression is a dotted name."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([node.id if isinstance(node, ast.Name) else "_", *reversed(parts)])


def called(node: ast.AST) -> str:
    """Return the last part of the name that a call calls, or nothing if the node is no call."""
    return dotted(node.func).rpartition(".")[2] if isinstance(node, ast.Call) else ""


class Tree:
    """Indexes a module's syntax tree: each node's parents, its scope and its place in the file."""

    def __init__(self, root: ast.Module, text: Text) -> None:
        self.root, self._text = root, text
        self.nodes = list(ast.walk(root))
        self.calls = [node for node in self.nodes if isinstance(node, ast.Call)]
        self.parents = {child: node for node in self.nodes for child in ast.iter_child_nodes(node)}
        self._lines = text.s.split("\n")
        self._starts = [0, *accumulate(len(line) + 1 for line in self._lines)]
        self._widths: dict[int, array[int]] = {}
        self._spell_out_aliases()

    def _spell_out_aliases(self) -> None:
        """After `from os import environ as E` or `E = os.environ`, every `E` reads as `os.environ`."""
        meanings = defaultdict(set)
        for node in self.nodes:
            if isinstance(node, ast.Import | ast.ImportFrom):
                module = f"{'.' * node.level}{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for alias in node.names:
                    meanings[alias.asname or alias.name].add(module + alias.name)
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                meanings[node.name].add("")
        for name, value in self._assigned.items():
            meanings[name].add("os.environ" if value and dotted(value) == "os.environ" else "")
        for node in self.nodes:
            if isinstance(node, ast.Name) and len(meant := meanings.get(node.id, set())) == 1:
                (full,) = meant
                node.id = full if full.partition(".")[0] in _KNOWN_PACKAGES else node.id

    @cached_property
    def _assigned(self) -> dict[str, ast.expr | None]:
        """Every variable and parameter, with its value where the module binds it only once."""
        names = [
            node for node in self.nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        ]
        bound = Counter(
            [*(name.id for name in names), *(n.arg for n in self.nodes if isinstance(n, ast.arg))]
        )
        return dict.fromkeys(bound) | {
            name.id: getattr(self.parents[name], "value", None) for name in names if bound[name.id] == 1
        }

    @cached_property
    def constants(self) -> dict[str, ast.Constant]:
        """Names that the module binds once, to a string."""
        return {
            name: value
            for name, value in self._assigned.items()
            if isinstance(value, ast.Constant) and isinstance(value.value, str)
        }

    @cached_property
    def keys(self) -> dict[ast.AST, ast.expr | None]:
        """The key that each value in a dictionary is stored under."""
        dictionaries = (node for node in self.nodes if isinstance(node, ast.Dict))
        return {
            value: key for node in dictionaries for key, value in zip(node.keys, node.values, strict=True)
        }

    def span(self, node: ast.expr | ast.keyword) -> Text:
        def offset(line: int, column: int) -> int:
            if self._lines[line - 1].isascii():
                return self._starts[line - 1] + column
            # The parser counts UTF-8 bytes, of the text that it was given.
            if line not in self._widths:
                seen = re.sub(r"[^\t -\ud7ff]", "x", self._lines[line - 1])
                self._widths[line] = array("I", accumulate(len(letter.encode()) for letter in seen))
            return self._starts[line - 1] + bisect_right(self._widths[line], column)

        end = offset(node.end_lineno or node.lineno, node.end_col_offset or 0)
        return self._text[offset(node.lineno, node.col_offset) : end]

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents and not isinstance(node, _Scope):
            node = self.parents[node]
            yield node

    def branches(self, node: ast.AST) -> list[ast.AST]:
        """The conditions that it depends on, within its function."""
        found = [
            up for up in self.ancestors(node) if isinstance(up, ast.If | ast.ExceptHandler | ast.match_case)
        ]
        return [
            up
            for up in found
            if not (isinstance(up, ast.If) and dotted(getattr(up.test, "left", up)) == "__name__")
        ]

    def scope(self, node: ast.AST) -> ast.AST:
        return [node, *self.ancestors(node)][-1]
