"""A pod's container whose fields Kubernetes refuses, ignores, or hands on without a shell."""

import math
import re
from collections.abc import Iterator
from functools import partial
from itertools import islice

from ringdoctor.lint.observations import PodContainer, PodTemplate, Workload
from ringdoctor.lint.rules.base import LaunchFile, Remark, Subject, remark, rule
from ringdoctor.lint.text.names import MOST_NAMES, is_near
from ringdoctor.lint.text.placed import Text
from ringdoctor.lint.text.templates import has_fields, is_placeholder

_FIELDS = re.compile(
    r"name|image|imagePullPolicy|command|args|workingDir|ports|env|envFrom|resources|resizePolicy|restartPolicy\w*"
    r"|volumeMounts|volumeDevices|(?:liveness|readiness|startup)Probe|lifecycle|terminationMessage(?:Path|Policy)"
    r"|securityContext|stdin|stdinOnce|tty|\$\w+"
)
_OF_METADATA = ("labels", "annotations")
_OF_A_POD = ("volumes", "tolerations", "nodeSelector", "affinity", "hostNetwork", "hostIPC", "restartPolicy")
_OF_A_CONTAINER = ("env", "command", "args", "image", "volumeMounts", "ports", "imagePullPolicy")
_FROM_OPERATORS = (
    *("LWS_GROUP_SIZE", "LWS_LEADER_ADDRESS", "LWS_WORKER_INDEX", "JOB_COMPLETION_INDEX"),
    *("MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE"),
)
_QUANTITY = re.compile(r"[\d.]+(?:[KMGTPE]i|[mkMGTPE]|[eE]\d+)?")
_STARTS_NO_SHELL = re.compile(r"(?:\S*/)?(?:python[\d.]*|torchrun|accelerate|deepspeed|vllm)")
_remark = partial(remark, "launch.container")


@rule(Subject.FORMAT)
def refused_fields(file: LaunchFile) -> Iterator[Remark]:
    """Report a field that no container has, and a mount without its volume."""
    for container in file.facts.observed(PodContainer) if file.is_whole else ():
        for key in container.fields:
            if key.literal and not _FIELDS.fullmatch(key.s):
                summary = "A container has no such field, so Kubernetes refuses or drops it."
                yield _remark("note", summary, "Check its spelling and its indentation.", key)
        for mount in container.mounts if container.volumes else ():
            if mount.literal and mount.s not in container.volumes:
                summary = "The pod has no volume of this name, unless an operator adds it."
                yield _remark("note", summary, "Give the mount the name of its volume.", mount)


@rule(Subject.FORMAT)
def misplaced_pod_field(file: LaunchFile) -> Iterator[Remark]:
    """Note a field of a pod or of its template that belongs on another level."""
    for template_fields, spec_fields in file.facts.observed(PodTemplate) if file.is_whole else ():
        wrong = [key for key in template_fields if key.s in (*_OF_METADATA, *_OF_A_POD)]
        for key in wrong + [key for key in spec_fields if key.s in (*_OF_METADATA, *_OF_A_CONTAINER)]:
            summary = "This field belongs on another level, so Kubernetes refuses or drops it."
            yield _remark("note", summary, "Check its indentation.", key)


@rule(Subject.FORMAT)
def refused_resources(file: LaunchFile) -> Iterator[Remark]:
    """Report a quantity with an unknown unit, and GPUs whose request is not their limit."""
    for container in file.facts.observed(PodContainer):
        for name, amount in [*container.limits.items(), *container.requests.items()]:
            if re.match(r"\d", amount.s) and amount.literal and not _QUANTITY.fullmatch(amount.s):
                if not is_placeholder(amount.s):
                    yield _remark("warning", "Kubernetes knows no such unit.", "Write it like 64Gi.", amount)
            elif re.fullmatch(r"gpus?|(?:nvidia|amd)(?:\.com/gpus|/gpu|\.com\.gpu)", name):
                yield _remark(
                    "warning", "No node offers a resource of this name.", "Write nvidia.com/gpu.", amount
                )
        for name, amount in () if file.facts.parse_failure else container.requests.items():
            limit = container.limits.get(name, Text("0"))
            if "/" in name and amount.number and limit.number is not None and limit.number != amount.number:
                summary = "Kubernetes refuses a request for a device unless its limit is the same."
                yield _remark("warning" if limit.number else "note", summary, "Make the two agree.", amount)
            elif "/" not in name and 0 < _size(limit) < _size(amount):
                summary = "Kubernetes refuses a request above its limit."
                yield _remark("warning", summary, "Make the two agree.", amount, limit.start)


def _size(quantity: Text) -> float:
    """Return what a quantity such as 64Gi or 500m comes to, or 0 if it is none."""
    match = re.fullmatch(r"(\d{1,18}(?:\.\d{1,9})?)(?:(m)|([kKMGT])(i?))?", quantity.s)
    if not match:
        return 0
    power = " KMGT".index((match[3] or " ").upper())
    return float(match[1]) * math.pow(1024 if match[4] else 1000, -1 if match[2] else power)


@rule(Subject.FORMAT)
def written_for_a_shell(file: LaunchFile) -> Iterator[Remark]:
    """Report a container's command that counts on a shell to split, expand or join its words."""
    for container in file.facts.observed(PodContainer):
        words = container.command
        if words and _STARTS_NO_SHELL.fullmatch(words[0].s.partition(" ")[0]) and " " in words[0].s.strip():
            summary = "Kubernetes starts no shell, so it looks for a program of this whole name."
            yield _remark("warning", summary, "Make each word an item of the list.", words[0])
        elif (
            len(words) == 2 and re.fullmatch(r"(?:\S*/)?(?:ba)?sh", words[0].s) and " " in words[1].s.strip()
        ):
            yield _remark(
                "note", "The shell takes this for the name of a file.", "Put -c before it.", words[1]
            )
        elif words and _STARTS_NO_SHELL.fullmatch(words[0].s) and all(word.s != "-c" for word in words):
            for word in words:
                variable = re.search(r"\$\{?(\w+)", word.s)
                if word.s in ("&&", "|", ";", ">") or (variable and variable[1] in container.variables):
                    summary = "Kubernetes starts no shell, so the program gets this as it stands."
                    yield _remark("note", summary, "Write $(NAME) for a variable, or start bash -c.", word)
        elif len(words) > 3 and re.fullmatch(r"(?:\S*/)?(?:ba)?sh -\w*c", f"{words[0].s} {words[1].s}"):
            takes_arguments = words[2].s == "--" or re.search(r"\$\{?[\d@*]", words[2].s)
            names_the_shell = len(words) == 4 and " " in words[2].s and words[3].s.isalpha()
            is_meant = takes_arguments or names_the_shell or words[3].s == "--"
            if not is_meant and not has_fields(file.source.content):
                summary = "After -c only one word is the script, so the shell ignores the words from here on."
                yield _remark("warning", summary, "Join them into one string.", words[3])


@rule(Subject.FORMAT)
def misspelt_reference(file: LaunchFile) -> Iterator[Remark]:
    """Note `$(NAME)` in a container's command that is a slip away from one of its variables."""
    for container in file.facts.observed(PodContainer):
        known = sorted({*container.variables, *_FROM_OPERATORS})[:MOST_NAMES]
        line = Text.join(container.command, " ")
        for match in islice(re.finditer(r"\$\(([A-Z]\w{3,80})\)", line.s), MOST_NAMES):
            meant = next((name for name in known if is_near(match[1], name)), None)
            if meant and match[1] not in known:
                summary = f"The container has no variable {match[1]}, so Kubernetes leaves this as it stands."
                yield remark("launch.unset", "note", summary, f"Did you mean $({meant})?", line.group(match))


@rule(Subject.FORMAT)
def refused_workload(file: LaunchFile) -> Iterator[Remark]:
    """Report a Job that restarts for ever, a selector that misses its pods, and a malformed PyTorchJob."""
    for one in file.facts.observed(Workload) if file.is_whole else ():
        if one.kind == "Job" and one.restart_policy.s == "Always":
            summary = "Kubernetes refuses a Job whose pods always restart."
            yield _remark("warning", summary, "Write Never or OnFailure.", one.restart_policy)
        for name, value in one.selector.items():
            if one.labels and one.labels.get(name) != value.s and not is_placeholder(value.s):
                summary = "The pods lack this label, so Kubernetes refuses the selector."
                yield _remark("note", summary, "Give the template the same label.", value)
        if one.role == "Master" and (one.replicas.number or 0) > 1:
            yield _remark("warning", "A PyTorchJob has one master.", "Make the others workers.", one.replicas)
        if one.role and not any(name.s == "pytorch" or is_placeholder(name.s) for name in one.containers):
            summary = "Kubeflow's operator refuses a PyTorchJob without a container named pytorch."
            yield _remark("note", summary, "Rename the container.", one.containers[0])
