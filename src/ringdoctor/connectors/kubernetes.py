"""Pods by label selector, through the user's kubectl."""

import json
import re
from collections.abc import Callable
from typing import Any

from ringdoctor.connectors import tools
from ringdoctor.connectors.channel import Channel, Lost
from ringdoctor.connectors.command import CommandChannel
from ringdoctor.connectors.target import Target
from ringdoctor.model.errors import InputError
from ringdoctor.model.text import printable

_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
Pod = dict[str, Any]


def connect(target: Target, timeout: float, progress: Callable[[str], None]) -> Channel:
    return KubernetesChannel(target, timeout)


class KubernetesChannel(CommandChannel):
    """Carries messages to each pod through `kubectl exec`."""

    def __init__(self, target: Target, timeout: float) -> None:
        kubectl = ["kubectl"]
        for name in ("context", "namespace"):
            if value := target.options.get(name):
                kubectl.append(f"--{name}={value}")
        pods = _find(kubectl, target, timeout)
        containers = {name: _container(pod, target.options["container"]) for name, pod in pods.items()}
        absent = {name: why for name, pod in pods.items() if (why := _not_running(pod, containers[name]))}
        prefixes = {
            name: [*kubectl, "exec", "--stdin", f"--container={containers[name]}", name, "--"]
            for name in pods
            if name not in absent
        }
        super().__init__("kubernetes", prefixes, target.startup(forward=False), timeout)
        self.nodes, self.kubectl = list(pods), kubectl
        self.machines = {
            name: pod["spec"]["nodeName"] for name, pod in pods.items() if "nodeName" in pod["spec"]
        }
        self.service_names = {name: _service_name(pod) for name, pod in pods.items()}
        self.granted_gpus = {name: _gpus(pod, containers[name]) for name, pod in pods.items()}
        self._inbox.extend((name, Lost(why)) for name, why in absent.items())


def _find(kubectl: list[str], target: Target, timeout: float) -> dict[str, Pod]:
    """Pods that have ended or are being deleted belong to an earlier attempt."""
    selector, namespace = target.options["kubernetes"], target.options["namespace"]
    if not (selector or "").strip():
        raise InputError("--kubernetes needs a label selector, such as job-name=train")
    listing = tools.ask([*kubectl, "get", "pods", f"--selector={selector}", "--output=json"], timeout)
    found = json.loads(listing)["items"]
    pods = {
        pod["metadata"]["name"]: pod
        for pod in found
        if pod["status"].get("phase") not in ("Succeeded", "Failed")
        and not pod["metadata"].get("deletionTimestamp")
    }
    if not pods:
        where = f"the namespace {namespace}" if namespace else "kubectl's current namespace"
        ended = f": all {len(found)} have ended" if found else ". Name another with --namespace."
        raise InputError(f"no live pod matches {selector!r} in {where}{ended}")
    if named := target.host_names():
        for name in set(named) - set(pods):
            raise InputError(f"{name} is not among the live pods that match {selector!r}")
    chosen = named or sorted(pods, key=_by_number)
    kept = target.without_excluded(chosen, lambda name: [pods[name]["spec"].get("nodeName", name)])
    return {name: pods[name] for name in kept}


def _by_number(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)


def _container(pod: Pod, wanted: str | None) -> str:
    """The one that was named, else the pod's default, else the first with GPUs, else the first."""
    containers = {container["name"]: container for container in pod["spec"]["containers"]}
    if wanted is not None and wanted not in containers:
        raise InputError(
            f"the pod {pod['metadata']['name']} has no container {wanted!r}, only {', '.join(containers)}"
        )
    with_gpus = [
        name
        for name, container in containers.items()
        if any(key.endswith("/gpu") for key in container.get("resources", {}).get("limits", {}))
    ]
    preferred = [wanted, pod["metadata"].get("annotations", {}).get(_DEFAULT_CONTAINER), *with_gpus]
    return str(next(name for name in [*preferred, *containers] if name in containers))


def _gpus(pod: Pod, name: str) -> int:
    """How many of NVIDIA's or AMD's GPUs the container was given."""
    container = next(one for one in pod["spec"]["containers"] if one["name"] == name)
    limits = container.get("resources", {}).get("limits", {})
    numbers = [str(limits.get(key, "")) for key in ("nvidia.com/gpu", "amd.com/gpu")]
    return sum(int(number) for number in numbers if number.isdecimal())


def _not_running(pod: Pod, container: str) -> str | None:
    status = pod["status"]
    states = [one["state"] for one in status.get("containerStatuses", []) if one["name"] == container]
    if states and "running" in states[0]:
        return None
    causes = [cause for state in states for cause in state.values()]
    causes += [condition for condition in status.get("conditions", []) if condition.get("status") == "False"]
    said = [str(cause[key]) for cause in causes[:1] for key in ("reason", "message") if cause.get(key)]
    return printable(
        ": ".join([f"its container is not running, and the pod is {status.get('phase')}", *said])
    )


def _service_name(pod: Pod) -> str:
    """The pod's name in the cluster's DNS. Capitals stand for what the pod does not have yet."""
    spec, metadata = pod["spec"], pod["metadata"]
    host, service = spec.get("hostname") or "HOSTNAME", spec.get("subdomain") or "SERVICE"
    return f"{host}.{service}.{metadata['namespace']}.svc"
