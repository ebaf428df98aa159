"""Advice in a launcher's own terms: how a job gets a variable there, and how it leaves a node out."""

import json
import re
import shlex
from collections.abc import Collection, Mapping
from itertools import groupby

from ringdoctor.model.names import fold, listing

_PLAIN_VALUE = r"(?:[\w@%+=:,./-]+|'[^']*')"
_FORMS = {
    "shared": re.compile(rf"  export \w+={_PLAIN_VALUE}"),
    "unset": re.compile(r"  unset \w+(?: \w+)*"),
    "by node": re.compile(r"  (?:export|unset) .*"),
}
_SOURCES = {
    "ray": "the job's runtime_env, and from the environment of `ray start`",
    "kubernetes": "the container's env, and from its image",
}
_BY_NODE = {
    "ray": "A runtime_env cannot say this. Use ringdoctor.ray.TorchConfig or `ringdoctor run`, or before "
    "`ray start`:",
    "kubernetes": "A container's env cannot say this. Use `ringdoctor run`, or in the container's command:",
}


def job_variables(launcher: str, values: Mapping[str, str]) -> str:
    """Return how to give a job these variables under Ray or Kubernetes, which forward none."""
    if launcher == "ray":
        return f"Put it in the job's runtime_env:\n  {json.dumps({'env_vars': values})}"
    entries = (f"\n  - {{name: {name}, value: {json.dumps(value)}}}" for name, value in values.items())
    return f"Put it in the container's spec:\n  env:{''.join(entries)}"


def in_its_terms(launcher: str | None, fix: str) -> str:
    """Return a fix with its `export` and `unset` lines reworded, where the caller's shell reaches no rank."""
    if launcher is None or launcher not in _SOURCES:
        return fix
    parts: list[str] = []
    for form, run in groupby(fix.split("\n"), _form):
        lines = list(run)
        if form and parts and parts[-1].endswith(":"):
            parts[-1] = parts[-1].removesuffix(":") + "."
        if form == "shared":
            assignments = (shlex.split(line)[1].partition("=") for line in lines)
            parts.append(job_variables(launcher, {name: value for name, _, value in assignments}))
        elif form == "unset":
            names = listing(name for line in lines for name in line.split()[1:])
            parts.append(f"Remove {names} from {_SOURCES[launcher]}.")
        elif form == "by node":
            parts += [_BY_NODE[launcher], *lines]
        else:
            parts += lines
    return "\n".join(parts)


def _form(line: str) -> str | None:
    return next((form for form, pattern in _FORMS.items() if pattern.fullmatch(line)), None)


def exclude_flag(nodes: Collection[str]) -> str:
    return f"--exclude={shlex.quote(fold(nodes))}"


def leave_out(launcher: str, nodes: Collection[str], slurm_names: Collection[str] = ()) -> str:
    """Return how to run without these nodes. `slurm_names` matter where they are logins or addresses."""
    ways = {
        "kubernetes": f"keep it off the machines that run {fold(nodes)}.",
        "ray": f"take {fold(nodes)} out of the cluster with `ray stop` there. "
        f"For `ringdoctor run`:\n  {exclude_flag(nodes)}",
        "peers": f"start it without {fold(nodes)}.",
    }
    usual = f"leave {fold(nodes)} out:\n  {exclude_flag(nodes)}"
    if slurm_names and set(slurm_names) != set(nodes):
        usual += f"\nFor sbatch and srun:\n  {exclude_flag(slurm_names)}"
    return f"To keep the job's speed, {ways.get(launcher, usual)}"


def leave_out_or(launcher: str, nodes: Collection[str], slow_way: str) -> str:
    """Return how to run without these nodes, and then `slow_way`, which keeps them."""
    return f"{leave_out(launcher, nodes)}\nOr take the slow way, on all nodes:\n{slow_way}"


def cordon(machines: Mapping[str, str]) -> str:
    """Return how to keep new pods off the machines that run these pods."""
    places = listing(f"{pod} runs on {machine}" for pod, machine in machines.items())
    names = shlex.join(sorted(set(machines.values())))
    return f"The pod {places}. To keep new pods off:\n  kubectl cordon {names}"
