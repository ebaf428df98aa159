"""Variables that a Python program sets in its own environment, too late or in the wrong process."""

import ast
import re

from ringdoctor.lint.facts import Facts, Loss, LostBy, Setting
from ringdoctor.lint.formats.pytree import Tree, called, dotted

Own = list[tuple[Setting, ast.AST]]

_STARTS_AGAIN = re.compile(
    r"init_process_group|new_group|init_device_mesh|spawn|Popen|Process|exec[lv]\w*|system"
)


def set_too_late(tree: Tree, own: Own, facts: Facts) -> None:
    """Record the variables that are set after init_process_group."""
    calls = tree.calls
    starts = [
        call for call in calls if called(call) == "init_process_group" and "gloo" not in tree.span(call).s
    ]
    helpers = {getattr(tree.scope(call), "name", None) for call in starts if not tree.branches(call)}
    starts += [call for call in calls if isinstance(call.func, ast.Name) and call.func.id in helpers]
    if not starts:
        return
    for setting, node in own:
        # A function that sets it is too late if every call of that function is.
        function = getattr(tree.scope(node), "name", None)
        callers = [call for call in calls if isinstance(call.func, ast.Name) and call.func.id == function]
        facts.spend(20 * len(calls) * (1 + len(callers)))
        start = _start_before(tree, starts, node)
        if not start and function not in helpers:
            earlier = [_start_before(tree, starts, caller) for caller in callers]
            start = earlier[0] if earlier and all(earlier) else None
        if start:
            facts.losses.append(Loss(setting, tree.span(start).start, LostBy.AFTER_INIT))


def _start_before(tree: Tree, starts: list[ast.Call], node: ast.AST) -> ast.Call | None:
    """The call that made the process group before `node`, if nothing later in its function makes another."""
    scope, line = tree.scope(node), getattr(node, "lineno", 0)
    near = [call for call in tree.calls if tree.scope(call) is scope]
    for call in near:
        again = (
            call in starts
            or _STARTS_AGAIN.fullmatch(called(call))
            or dotted(call.func).startswith("subprocess.")
        )
        if (again and call.lineno > line) or (called(call) == "destroy_process_group" and call.lineno < line):
            return None
    return next((c for c in near if c in starts and c.lineno < line and _precedes(tree, c, node)), None)


def _precedes(tree: Tree, call: ast.Call, node: ast.AST) -> bool:
    """False where the two are in different arms of one `if`."""
    above_call, above_node = [call, *tree.ancestors(call)], [node, *tree.ancestors(node)]
    return not any(
        isinstance(branch, ast.If)
        and set(branch.body) & set(above_call)
        and set(branch.orelse) & set(above_node)
        for branch in above_call
    )


def set_only_on_driver(tree: Tree, own: Own, settings: list[Setting], facts: Facts) -> None:
    """Record the variables that a Ray driver sets for itself, and does not put in its runtime_env."""
    inits = [call for call in tree.calls if dotted(call.func) == "ray.init"]
    trainers = [call for call in tree.calls if called(call) == "TorchTrainer"]
    passed = {setting.name.s for setting in settings if not any(setting is mine for mine, _ in own)}
    for call in (inits or trainers)[:1]:
        keywords = {keyword.arg: keyword.value for keyword in call.keywords}
        address = getattr(call.args[0] if call.args and inits else keywords.get("address"), "value", None)
        written = tree.span(keywords["runtime_env"]).s if "runtime_env" in keywords else "{}"
        hidden = None in keywords or not written.startswith("{") or "environ" in written
        joins = isinstance(address, str) and address != "local"
        if hidden or not (joins or trainers):
            continue
        cause = LostBy.RAY_DRIVER if joins else LostBy.RAY_DRIVER_WITHOUT_ADDRESS
        for setting, node in own:
            if setting.name.s not in passed and tree.scope(node) in (tree.scope(call), tree.root):
                facts.losses.append(Loss(setting, tree.span(call).start, cause))
