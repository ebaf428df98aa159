"""The replicas of one job in a manifest: their slots, and variables on which they must agree."""

from collections.abc import Iterator

from ringdoctor.lint.observations import (
    MpiSlots,
    ReplicaGroups,
)
from ringdoctor.lint.rules.base import LaunchFile, Remark, Subject, rule
from ringdoctor.model.names import count
from ringdoctor.rules.env.judge import disagreements
from ringdoctor.rules.env.problem import Problem


@rule(Subject.FORMAT)
def slots_differ(file: LaunchFile) -> Iterator[Remark]:
    """Report an MPIJob whose mpirun asks for more ranks than its workers have slots, or leaves GPUs idle."""
    for ranks, workers, slots, has_gpus in file.facts.observed(MpiSlots):
        most = workers.value * slots.value
        if int(ranks) > most or (int(ranks) < most and has_gpus):
            summary = f"mpirun is asked for {ranks} ranks, but the workers have {count(most, 'slot')}."
            fix = "Make -np the replicas times slotsPerWorker."
            yield Remark(Problem("launch.shape", "warning", summary, fix), workers.at, (slots.at,))


@rule(Subject.FORMAT)
def groups_differ(file: LaunchFile) -> Iterator[Remark]:
    """Report a variable that all ranks must agree on, and that groups of replicas set differently."""
    for groups, commands in file.facts.observed(ReplicaGroups):
        values = {group: {name: value.s for name, (_, value) in groups[group].items()} for group in groups}
        for name, odd, problem in disagreements(values):
            odd_first = sorted(groups, key=lambda group: group not in odd)
            settings = [groups[group][name] for group in odd_first if name in groups[group]]
            # A command that names the variable may set it again.
            if name not in commands and all(value.literal for _, value in settings):
                shown = ", ".join(f"{group}: {values[group].get(name, 'unset')[:40]}" for group in values)
                first, *others = (written.start for written, _ in settings)
                yield Remark(problem._replace(summary=f"{problem.summary} ({shown})"), first, tuple(others))
