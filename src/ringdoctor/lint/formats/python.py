"""Python: `os.environ`, and dictionaries of variables such as Ray's `runtime_env`."""

import ast
import contextlib
import re
import warnings
from collections.abc import Iterator
from itertools import pairwise

from ringdoctor.lint import registry
from ringdoctor.lint.facts import Context, Facts, Launch, Loss, LostBy, Setting
from ringdoctor.lint.formats import python_lost_variables
from ringdoctor.lint.formats.pytree import Tree, called, dotted
from ringdoctor.lint.observations import PythonNumber
from ringdoctor.lint.text.placed import DEFAULTED, UNKNOWN, Text

_ENVIRON = re.compile(r"(?:\w+\.)?environ")
_RUNS_A_SHELL = {
    "os.system",
    "subprocess.run",
    "subprocess.call",
    "subprocess.check_call",
    "subprocess.Popen",
}
_WRITTEN = {
    "#SBATCH|#PBS|#!/": r"(?m)^[ \t]*export (\w+)=[\"']?([^\s\"'\\]*)",
    "apiVersion:|containers:": r"(?m)^[ \t]*- name: (\w+)\n[ \t]*value: [\"']?([^\s\"'\\]*)",
}


def read(text: Text, facts: Facts, context: Context) -> None:
    """Record the variables that a Python program sets. If it does not parse, read single lines."""
    try:
        trees = [(_parse(text.s), text)]
    except SyntaxError as error:
        starts = [0, *(match.end() for match in re.finditer("\n", text.s))]
        at = starts[min(max(error.lineno or 1, 1), len(starts)) - 1]
        facts.unparsed(text.at[min(at, len(text.s) - 1)], "Python")
        trees = list(_lines(text))
    uses_ray = bool(re.search(r"\bray\b|runtime_env\b|RuntimeEnv", text.s))
    for tree, source in trees:
        _Reader(Tree(tree, source), facts, uses_ray).module()


def _parse(source: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return ast.parse(re.sub(r"[^\t\n -\ud7ff]", "x", source))
        except (ValueError, MemoryError, RecursionError) as error:
            raise SyntaxError(str(error)) from None


def _lines(text: Text) -> Iterator[tuple[ast.Module, Text]]:
    """The lines that parse by themselves, and the entries of dictionaries."""
    for line in map(Text.strip, text.masked(re.compile(r'(?s)""".*?"""'), " ").lines()):
        if re.match(r"[\"']\w+[\"']\s*:", line.s):
            line = Text.made("env={", line.start) + line + Text.made("\n}", line.start)
        if re.search("NCCL|GLOO|CUDA_LAUNCH|TORCH_", line.s):
            with contextlib.suppress(SyntaxError):
                yield _parse(line.s), line


class _Reader:
    def __init__(self, tree: Tree, facts: Facts, uses_ray: bool) -> None:
        self._tree, self._facts, self._uses_ray = tree, facts, uses_ray
        self._own: python_lost_variables.Own = []
        """What the process sets in its own environment."""

    def module(self) -> None:
        before = len(self._facts.settings)
        for node in self._tree.nodes:
            if isinstance(node, ast.Assign):
                for target in node.targets:
                    if isinstance(target, ast.Subscript) and "env" in dotted(target.value).lower():
                        self._set(
                            target.slice, node.value, own=bool(_ENVIRON.fullmatch(dotted(target.value)))
                        )
            elif isinstance(node, ast.Call):
                self._call(node)
            elif isinstance(node, ast.Constant | ast.JoinedStr):
                self._script(node)
            elif isinstance(node, ast.List):
                self._command_line(node)
            elif isinstance(node, ast.Dict) and self._holds_variables(node):
                for key, value in zip(node.keys, node.values, strict=True):
                    self._set(key, value, own=self._updates_environ(self._tree.parents[node]))
        python_lost_variables.set_too_late(self._tree, self._own, self._facts)
        python_lost_variables.set_only_on_driver(
            self._tree, self._own, self._facts.settings[before:], self._facts
        )

    def _value(self, node: ast.expr) -> Text:
        span = self._tree.span(node)
        if isinstance(node, ast.Constant) and node.value is not None and len(span.s) < 4096:
            return span.locate(str(node.value))
        if isinstance(node, ast.Call) and called(node) == "str" and len(node.args) == 1:
            return self._value(node.args[0])
        if isinstance(node, ast.Call) and called(node) in ("get", "getenv") and len(node.args) == 2:
            return Text.made(DEFAULTED, span.start) + self._value(node.args[1])
        if isinstance(node, ast.Name) and (constant := self._tree.constants.get(node.id)):
            return self._value(constant)
        return Text.made(UNKNOWN, span.start)

    def _in_test(self, node: ast.AST) -> bool:
        return getattr(self._tree.scope(node), "name", "").startswith("test_")

    def _set(self, key: ast.expr | ast.keyword | None, value: ast.expr, *, own: bool) -> None:
        if isinstance(key, ast.keyword) and key.arg:
            name = self._tree.span(key)[: len(key.arg)]
        elif isinstance(key, ast.Constant) and isinstance(key.value, str):
            name = self._tree.span(key).locate(key.value)
        else:
            return
        if not own and not name.s.isupper():
            return
        if not own and self._in_test(key):
            return  # a test's data, which is often wrong on purpose
        if own and name.s == "MASTER_ADDR":
            master = {name.s: self._value(value)}
            self._facts.launches.append(Launch("script", name.start, Context(), environment=master))
        setting = self._facts.assign(
            name, self._value(value), conditional=bool(self._tree.branches(key)) or self._in_test(key)
        )
        if setting and own:
            self._own.append((setting, key))
        strict = own or (self._uses_ray and self._label(self._tree.parents[key]) == "env_vars")
        if setting and strict and isinstance(value, ast.Constant) and isinstance(value.value, int | float):
            shared = len(getattr(self._tree.parents[value], "targets", ())) > 1
            self._facts.observations.append(PythonNumber(name, self._tree.span(value), value.value, shared))

    def _call(self, call: ast.Call) -> None:
        name, keywords = dotted(call.func), {keyword.arg: keyword.value for keyword in call.keywords}
        owner, _, method = name.rpartition(".")
        if len(call.args) == 2 and re.search(r"(?i)env\w*\.setdefault$|(?:put|set_?)env(?:_var\w*)?$", name):
            self._set(call.args[0], call.args[1], own=method == "putenv" or bool(_ENVIRON.fullmatch(owner)))
        elif name in _RUNS_A_SHELL and call.args and isinstance(call.args[0], ast.Constant):
            self._shell_line(self._value(call.args[0]))
        elif "name" in keywords and "value" in keywords:
            self._set(keywords["name"], keywords["value"], own=False)
        elif method in ("dict", "update") and self._holds_variables(call):
            for keyword in call.keywords:
                self._set(keyword, keyword.value, own=self._updates_environ(call))

    def _shell_line(self, line: Text) -> None:
        """`os.system("NAME=1 torchrun ...")`, or an export that is all that its shell does."""
        if alone := re.fullmatch(r"\s*export (\w+)=(\S*)\s*", line.s):
            setting = Setting(line.group(alone, 1), line.group(alone, 2))
            self._facts.losses.append(Loss(setting, line.start, LostBy.PYTHON_SUBSHELL))
        elif re.search(r"(?:NCCL|GLOO)_\w+=", line.s):
            registry.read("shell", line, self._facts, embedded=True)

    def _script(self, string: ast.expr) -> None:
        """The variables of a batch script or a manifest that the program writes."""
        if string.end_lineno == string.lineno or isinstance(
            self._tree.parents[string], ast.Expr | ast.JoinedStr
        ):
            return
        text = self._tree.span(string)
        for sign, assignment in _WRITTEN.items():
            if not re.search(sign, text.s):
                continue
            for match in re.finditer(assignment, text.s):
                value = text.group(match, 2).masked(re.compile(r"\{.*"))
                self._facts.assign(text.group(match, 1), value, conditional=True)

    def _command_line(self, words: ast.List) -> None:
        """`["mpirun", "-x", "NAME=1"]`."""
        for flag, word in pairwise(words.elts):
            if isinstance(word, ast.Constant) and getattr(flag, "value", None) in ("-x", "-e", "--env"):
                text = self._value(word)
                if match := re.fullmatch(r"(\w+)=(.*)", text.s):
                    self._facts.assign(text.group(match, 1), text.group(match, 2), conditional=True)

    def _updates_environ(self, node: ast.AST) -> bool:
        return isinstance(node, ast.Call) and dotted(node.func).endswith("environ.update")

    def _label(self, node: ast.AST) -> str:
        """The name that it is assigned to, passed as, stored under or handed to."""
        parent = self._tree.parents.get(node)
        if node in self._tree.keys:
            return str(getattr(self._tree.keys[node], "value", ""))
        if isinstance(parent, ast.Assign | ast.AnnAssign | ast.AugAssign):
            target = parent.targets[0] if isinstance(parent, ast.Assign) else parent.target
            if isinstance(target, ast.Subscript):
                return str(getattr(target.slice, "value", ""))
            return dotted(target)
        if isinstance(parent, ast.Call):
            return " ".join(map(dotted, [parent.func, *parent.args[:1]]))
        if isinstance(parent, ast.Return):
            return getattr(self._tree.scope(parent), "name", "")
        return (parent.arg or "") if isinstance(parent, ast.keyword) else ""

    def _holds_variables(self, node: ast.Dict | ast.Call) -> bool:
        """Other dictionaries have the same keys, and map them to descriptions or parsers."""
        labels = [self._label(up) for up in [node, *self._tree.ancestors(node)][:3]]
        own = dotted(node.func) if isinstance(node, ast.Call) else ""
        if re.search(r"(?i)desc|doc|help|deprecat|renam|alias|mapping|expect", labels[0]):
            return False
        if isinstance(node, ast.Dict) and all(
            isinstance(value, ast.Constant)
            and re.fullmatch(r"\S*", str(value.value))
            and isinstance(value.value, str)
            for value in node.values
        ):
            return True
        return bool(re.search(r"(?i)env|nccl", " ".join([own, *labels])))
