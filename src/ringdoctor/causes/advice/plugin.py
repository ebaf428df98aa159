"""Advice on NCCL's network plugins."""

import shlex

from ringdoctor.causes.advice.platform import Platform

DOES_NOT_LOAD = "Put what the plugin needs on LD_LIBRARY_PATH, or install a build that fits this NCCL."
BYPASSED = "NCCL_NET=IB means NCCL's own transport, and bypasses the plugin."
DEMANDED = "Install the plugin where the job runs, on LD_LIBRARY_PATH, or remove the setting."
SAME_EVERYWHERE = "Give every node the same network plugin, or none."
SLOW_PROVIDER = "Give the job the fabric's devices, and see FI_PROVIDER. To list them:\n  fi_info -l"


def install(platform: Platform) -> str:
    """Return how to get the plugin that the fabric needs."""
    if platform.fabric == "efa":
        return (
            "Install aws-ofi-nccl and libfabric where the job runs, on LD_LIBRARY_PATH. AWS's EFA installer "
            "brings both. This must list the adapters:\n  fi_info -p efa"
        )
    if platform.fabric == "slingshot":
        return (
            "Load the site's aws-ofi-nccl module, built on its libfabric, in the job and in --setup. "
            "This must list the adapters:\n  fi_info -p cxi"
        )
    return (
        "Put the site's plugin (aws-ofi-nccl for EFA and Slingshot) and its libfabric on "
        "LD_LIBRARY_PATH, and "
        "give the container the devices. This must list them:\n  fi_info -l"
    )


def out_of_sight(folder: str, file: str, *, another_is_named: bool) -> str:
    """Return how to show NCCL the plugin `file`. `folder` is empty where it is on the library path."""
    lines = ["A plugin is installed out of NCCL's sight. Add this to the job, and to --setup:"]
    if folder:
        lines.append(f'  export LD_LIBRARY_PATH={shlex.quote(folder)}:"$LD_LIBRARY_PATH"')
    if suffix := file.removeprefix("libnccl-net").removesuffix(".so").removeprefix("-"):
        lines.append(f"  export NCCL_NET_PLUGIN={shlex.quote(suffix)}")
    elif another_is_named:
        lines.append("  unset NCCL_NET_PLUGIN")
    return "\n".join(lines)


def reported_error(platform: Platform, *, libfabric: bool = True) -> str:
    """Return what to do about a plugin that started and then failed."""
    if not libfabric:
        return (
            "Use the plugin version and the variables that its maker prescribes for this NCCL and hardware."
        )
    text = "Use the plugin and libfabric versions, and the variables, that the site prescribes for this NCCL."
    if platform.fabric != "slingshot":
        text += " On EFA the security group must allow all traffic to and from itself."
    return f"{text} For the provider's own account:\n  export FI_LOG_LEVEL=warn"
