"""Settings in the forms that launchers take."""

import json
from collections.abc import Mapping

from ringdoctor.model.errors import RingdoctorError
from ringdoctor.model.facts import Facts
from ringdoctor.model.findings import Settings
from ringdoctor.model.names import group, listing
from ringdoctor.model.plan import assignment
from ringdoctor.model.text import shell_word

Values = Mapping[str, str | None]

_ELSEWHERE = "Use the shell form, `ringdoctor run`, or under Ray Train `ringdoctor.ray.TorchConfig`."


def render_settings(
    settings: Settings, facts: Mapping[str, Facts], format: str, node: str | None = None
) -> str:
    """Write the settings in a launcher's format. Raises RingdoctorError where it cannot express them."""
    nodes = {node: facts[node]} if node else facts
    each = {name: settings.get(name, {}) for name in nodes}
    if format == "json":
        return json.dumps({name: values for name, values in each.items() if values}, indent=2)
    first = next(iter(each.values()), {})
    shared = {
        name: value
        for name, value in first.items()
        if all(name in own and own[name] == value for own in each.values())
    }
    own = {name: {key: values[key] for key in values if key not in shared} for name, values in each.items()}
    if format == "shell":
        return "\n".join([*(assignment(*item) for item in shared.items()), *_per_node(own, nodes)])
    if differing := sorted({name for values in own.values() for name in values}):
        raise RingdoctorError(
            f"{listing(differing)} must differ between nodes, and the {format} format has one value for all. "
            f"{_ELSEWHERE} --node prints one node's."
        )
    if unset := [name for name, value in shared.items() if value is None]:
        raise RingdoctorError(
            f"{listing(unset)} must be unset, which the {format} format cannot say. Remove it at its source."
        )
    if format == "nccl.conf":
        return _config_file(shared, nodes)
    if format == "ray":
        return json.dumps({"env_vars": shared}, indent=2)
    entries = (f"\n  - name: {name}\n    value: {json.dumps(value)}" for name, value in shared.items())
    return "env:" + ("".join(entries) or " []")


def inexpressible(settings: Settings, facts: Mapping[str, Facts], format: str, name: str) -> bool:
    """Return whether the format cannot give all these nodes their value of one variable."""
    alone = {node: {name: values[name]} for node, values in settings.items() if name in values}
    try:
        render_settings(alone, facts, format)
    except RingdoctorError:
        return True
    return False


def _config_file(values: Values, nodes: Mapping[str, Facts]) -> str:
    if foreign := [name for name in values if not name.startswith("NCCL_")]:
        raise RingdoctorError(
            f"the job needs {listing(foreign)}, and only NCCL reads nccl.conf. {_ELSEWHERE}"
        )
    if shadowed := [name for name in values if any(name in facts.env for facts in nodes.values())]:
        raise RingdoctorError(
            f"{listing(shadowed)} is set in the job's environment, which wins over nccl.conf. Remove "
            "it there first."
        )
    if unfit := [name for name, value in values.items() if not f"{name}={value}".isprintable()]:
        raise RingdoctorError(
            f"{listing(unfit)} holds a control character, which nccl.conf cannot quote. {_ELSEWHERE}"
        )
    return "\n".join(f"{name}={value}" for name, value in values.items())


def _per_node(own: Mapping[str, Values], nodes: Mapping[str, Facts]) -> list[str]:
    """A `case` on the host name, or where names repeat, on the hardware addresses of the interfaces."""
    if not any(own.values()):
        return []
    if len({facts.hostname for facts in nodes.values()}) == len(nodes):
        subject = '"$(uname -n)"'
        patterns = {node: shell_word(facts.hostname) for node, facts in nodes.items()}
    else:
        subject = '"$(cat /sys/class/net/*/address)"'
        patterns = {node: f"*{shell_word(mac)}*" for node, mac in _own_hardware_addresses(nodes).items()}
    lines = [f"case {subject} in"]
    for values, where in group(own, lambda node: tuple(own[node].items())).items():
        body = "; ".join(assignment(*item) for item in values)
        lines.append(f"  ({'|'.join(patterns[node] for node in where)}) {body} ;;")
    stranger = (
        "  (*) echo 'ringdoctor: some settings differ by node. Evaluate them on each node of the job.' >&2 ;;"
    )
    return [*lines, stranger, "esac"]


def _own_hardware_addresses(nodes: Mapping[str, Facts]) -> dict[str, str]:
    owners: dict[str, set[str]] = {}
    for node, facts in nodes.items():
        for interface in sorted(
            facts.network.interfaces if facts.network else [], key=lambda i: not i.physical
        ):
            owners.setdefault(interface.mac or "", set()).add(node)
    found: dict[str, str] = {}
    for mac, (node, *others) in owners.items():
        if mac and not others:
            found.setdefault(node, mac)
    if len(found) < len(nodes):
        raise RingdoctorError(
            "a shell cannot tell these nodes apart. Use --node for each, or `ringdoctor run`."
        )
    return found
