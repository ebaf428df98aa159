"""Nodes whose temporary folder is full, or whose clock is wrong."""

from collections.abc import Iterator
from statistics import median

from ringdoctor.causes import advice
from ringdoctor.model.findings import Evidence, Finding
from ringdoctor.model.units import size_text
from ringdoctor.rules.context import Result, RuleContext, rule

_NEARLY_FULL = 16 << 20
_SKEW_SECONDS = 60


@rule
def temporary_folder(context: RuleContext) -> Iterator[Result]:
    """Report nodes whose $TMPDIR has next to no bytes, or no inodes, left."""
    full = {
        node: folder
        for node, facts in context.facts.items()
        if (folder := facts.temporary) and (folder.free < _NEARLY_FULL or folder.out_of_inodes)
    }
    if full:
        yield Finding(
            id="host.disk-full",
            severity="warning",
            nodes=list(full),
            summary="The temporary folder has little or no room. torchrun, compilers and data loaders write "
            'there, and fail with "No space left on device".',
            evidence=[
                Evidence(
                    f"{folder.path}\t"
                    + ("no inodes free" if folder.out_of_inodes else f"{size_text(folder.free)} free"),
                    node,
                )
                for node, folder in full.items()
            ],
            fix=advice.host.free_space(sorted({folder.path for folder in full.values()})),
        )


def _lead_text(seconds: float) -> str:
    amount = f"{abs(seconds) / 60:,.0f} min" if abs(seconds) >= 120 else f"{abs(seconds):.0f} s"
    return f"{amount} {'ahead' if seconds > 0 else 'behind'}"


@rule
def clocks(context: RuleContext) -> Iterator[Result]:
    """Report nodes whose clock is over a minute from the others'. The checking machine's breaks a tie."""
    leads = {node: facts.clock_lead for node, facts in context.facts.items()}
    if not any(leads.values()):
        return
    usual = median([*leads.values(), *([] if len(leads) % 2 else [0.0])])
    if wrong := {node: lead - usual for node, lead in leads.items() if abs(lead - usual) > _SKEW_SECONDS}:
        yield Finding(
            id="host.clock",
            severity="warning",
            nodes=list(wrong),
            summary="The clocks of the nodes disagree. torchrun's rendezvous can take a live node for dead, "
            "SLURM's credentials expire, and logs cannot be put in order.",
            evidence=[Evidence(_lead_text(lead), node) for node, lead in wrong.items()],
            fix=advice.fix("host.clock"),
        )
    elif abs(usual) > _SKEW_SECONDS:
        yield Finding(
            id="host.clock",
            severity="note",
            summary=f"By this machine's clock, every node is {_lead_text(usual)}. Either may be right.",
            fix=advice.fix("host.clock"),
        )
