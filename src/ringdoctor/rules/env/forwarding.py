"""The caller's variables, under launchers that leave them behind."""

import re
from collections.abc import Iterator

from ringdoctor.causes import advice
from ringdoctor.model.findings import Evidence, Finding
from ringdoctor.model.names import fold, listing
from ringdoctor.model.secrets import HIDDEN
from ringdoctor.nccl import environment
from ringdoctor.rules.context import Result, RuleContext, rule

# The launcher sets the first two itself. The rest describe an image, a build or a cache of the caller's.
_NOT_MEANT = re.compile(
    r"MASTER_(ADDR|PORT)|\w+_(VERSION|HOME|ROOT|DIR|BUILD_NUMBER|PACKAGE\w*)|TORCH_CUDA_ARCH_LIST"
)
_ONLY_LOGS = re.compile(r"\w*(DEBUG|LOG)\w*")


@rule
def not_forwarded(context: RuleContext) -> Iterator[Result]:
    """Report variables that the caller has set, and that Ray or Kubernetes does not bring to the nodes."""
    launcher = context.snapshot.launcher
    if launcher not in ("ray", "kubernetes"):
        return
    given = {
        n: value for n, value in context.snapshot.caller_env.items() if value and not _NOT_MEANT.fullmatch(n)
    }
    seen = {node: environment.effective(facts) for node, facts in context.facts.items()}
    lacking = {name: nodes for name in given if (nodes := [node for node in seen if name not in seen[node]])}
    if not lacking:
        return
    values = {name: given[name] for name in lacking}
    fix = advice.launcher.job_variables(launcher, values)
    if HIDDEN in values.values():
        fix += f"\nIn place of {HIDDEN}, write the value that it has here."
    yield Finding(
        id="env.not-forwarded",
        severity="note" if all(map(_ONLY_LOGS.fullmatch, lacking)) else "warning",
        nodes=[node for node in seen if any(node in nodes for nodes in lacking.values())],
        summary=f"{listing(lacking)} {'is' if len(lacking) == 1 else 'are'} set here and not on the nodes. "
        f"{launcher.capitalize()} forwards nothing from the caller, so the job runs without.",
        evidence=[
            Evidence(f"{name}={given[name]}\tunset on {fold(nodes)}") for name, nodes in lacking.items()
        ],
        fix=f"{fix}\nIf it is not meant for the job, unset it here.",
    )
