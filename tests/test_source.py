"""The source keeps the shape that docs/development.md describes, where no import contract can hold it."""

import ast

from ringdoctor.rules.context import ORDER
from tests.support.needs import ROOT

PACKAGE = ROOT / "src/ringdoctor"
RULE_PACKAGES = ("rules/", "logs/rules/", "lint/rules/", "lint/judge.py")  # the last places lint's remarks


def nodes():
    for path in sorted(PACKAGE.rglob("*.py")):
        yield from ((str(path.relative_to(PACKAGE)), node) for node in ast.walk(ast.parse(path.read_text())))


NODES = list(nodes())


def is_rule(node):
    names = {ast.unparse(decorator).partition("(")[0] for decorator in getattr(node, "decorator_list", ())}
    return isinstance(node, ast.FunctionDef) and "rule" in names


def test_every_rule_and_public_class_has_a_docstring():
    public = [
        (path, node)
        for path, node in NODES
        if is_rule(node) or (isinstance(node, ast.ClassDef) and not node.name.startswith("_"))
    ]
    assert sum(is_rule(node) for _, node in public) > 60
    assert [f"{path}: {node.name}" for path, node in public if not ast.get_docstring(node)] == []


def test_only_rules_make_findings():
    makers = {
        path for path, node in NODES if isinstance(node, ast.Call) and ast.unparse(node.func) == "Finding"
    }
    assert makers
    assert sorted(path for path in makers if not path.startswith(RULE_PACKAGES)) == []


def test_every_rule_of_check_is_in_a_module_that_is_loaded():
    homes = {path.removesuffix(".py") for path, node in NODES if is_rule(node) and path.startswith("rules/")}
    modules = {".".join(home.split("/")[1:]) for home in homes}
    assert [name for name in modules if name not in ORDER and name.partition(".")[0] not in ORDER] == []
