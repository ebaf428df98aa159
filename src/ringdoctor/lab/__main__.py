"""`python -m ringdoctor.lab [COMMAND...]`: keep a broken lab open while a shell or a command runs."""

import os
import signal
import subprocess
import sys

from ringdoctor.lab import Lab, LabError, faults

_CHOOSE_ADDRESSES = ("NCCL_", "GLOO_", "MASTER_")
_USAGE = """Usage: python -m ringdoctor.lab [COMMAND...]

Build node01 and node02 in namespaces, with the tutorial's fault, and run COMMAND (default: your shell)
beside them. The lab ends with the command, whose exit status is returned.

  $LAB HOST COMMAND...                               run a command on a host
  ringdoctor check --hosts LIST --via "$LAB {host}"  reach the hosts with ringdoctor"""


def _build(lab: Lab) -> None:
    """Add two hosts whose first interface is a container bridge, with the same address on both."""
    hosts = lab.add_hosts(2)
    for host in hosts:
        faults.container_bridge(host)
    lab.wire(hosts, ["enp5s0", "eno1"])


def _run_beside(lab: Lab, command: list[str]) -> int:
    """Run the command with `$LAB` set, and without the variables that describe the caller's own cluster."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(_CHOOSE_ADDRESSES)}
    env["LAB"] = str(lab.folder / "enter")
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the command
    status = subprocess.call(command, env=env)
    return status if status >= 0 else 128 - status


def main(arguments: list[str]) -> int:
    """Open the lab, run the command, and return its exit status, or 2 if either cannot start."""
    if arguments[:1] in (["-h"], ["--help"]):
        print(_USAGE)
        return 0
    try:
        with Lab() as lab:
            _build(lab)
            if not arguments:
                print("node01 and node02 are up. `$LAB node01 COMMAND` runs a command; `exit` ends the lab.")
            return _run_beside(lab, arguments or [os.environ.get("SHELL") or "/bin/sh"])
    except (LabError, OSError) as error:
        print(f"The lab cannot run: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
