"""A command that starts its own ranks, such as `deepspeed train.py`, and what the user's flags ask for."""

import math
import os
import re
from collections.abc import Sequence
from functools import cached_property

from msgspec.structs import replace

from ringdoctor.connectors import hosts
from ringdoctor.launchers import commands
from ringdoctor.model.errors import InputError
from ringdoctor.model.snapshot import Request
from ringdoctor.model.text import read_text
from ringdoctor.options.check import ProbeOptions
from ringdoctor.options.declare import validate
from ringdoctor.options.job import MOST_RANKS_PER_NODE

SIZES = {
    "vllm": (
        "tensor_parallel_size",
        "pipeline_parallel_size",
        "data_parallel_size",
        "prefill_context_parallel_size",
    ),
    "sglang": ("tp_size", "pp_size"),
}
"""By server, the options whose product is the number of its ranks."""
_C10D_PORT = "29400"
_LARGEST_CONFIG = 1 << 20
_NULLS = ("", "~", "null")


def _number(text: str) -> int | None:
    return int(text) if re.fullmatch("[0-9]{1,9}", text) else None


class UserLauncher:
    """Holds a launcher's command, split by the table of its own parser. Options go by the table's names."""

    def __init__(self, argv: Sequence[str], table: str, start: int) -> None:
        self.tool = "torchrun" if table.startswith("torch") else table
        self.name = " ".join(argv[:start])
        self.is_server = table in commands.SERVERS
        words = argv[start:]
        options, script = commands.split(table, words)
        if script == len(words) and not self.is_server:
            raise InputError(f"name the script to run: ringdoctor run [OPTIONS] -- {self.name} train.py ARGS")
        self.given: dict[str, str] = {}
        """The value of each option, which is empty for a switch."""
        self.written: dict[str, str] = {}
        for one in options:
            if one.option:
                self.given[one.option.name] = words[one.value[0]][one.value[1] :] if one.value else ""
                self.written[one.option.name] = one.written
        end = start + script
        if argv[end - 1] == "--":
            end -= 1
        self._head, self._tail = list(argv[:end]), list(argv[end:])

    @classmethod
    def of(cls, argv: Sequence[str]) -> "UserLauncher | None":
        """Recognise a launcher's program, or its module after `-m`."""
        found = commands.recognise(argv)
        if found is None:
            return None
        table, start = found
        is_module = argv[start - 1] in commands.MODULES
        if is_module and not all(word.startswith("-") for word in argv[: start - 1]):
            return None  # another program stands before it
        return cls(argv, table, start)

    def with_flags(self, flags: Sequence[str]) -> list[str]:
        """Return the command with these flags after the user's own, and before the script."""
        return [*self._head, *flags, *self._tail]

    def quoted(self, name: str) -> str:
        return f"{self.written[name]} {self.given[name]}".strip()

    def number(self, name: str) -> int | None:
        return _number(self.given.get(name, ""))

    @property
    def hostfile(self) -> str | None:
        return self.given.get("hostfile")

    @cached_property
    def slots(self) -> dict[str, int | None]:
        """The hosts in DeepSpeed's own host file."""
        return hosts.read_slots(self.hostfile) if self.hostfile else {}

    @cached_property
    def config(self) -> dict[str, str]:
        """The values in accelerate's --config_file, where this machine has a copy of it."""
        path = self.given.get("config_file") if self.tool == "accelerate" else None
        if not path or not os.path.isfile(path):
            return {}
        import yaml  # slow to import

        try:
            values = yaml.load(read_text(path, "config file", _LARGEST_CONFIG), yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            raise InputError(f"{path} is not valid YAML: {error}") from None
        if not isinstance(values, dict):
            raise InputError(f"{path} is not a config file of accelerate")
        return {name: text for name, text in values.items() if isinstance(text, str) and text not in _NULLS}

    def _wishes(self, nodes: int) -> dict[str, str]:
        """Return the flags, over the ranks and the master of a config file written for so many nodes."""
        is_for_these = self.config.get("num_machines", "1") == str(nodes)
        names = (
            ("gpu_ids", "num_processes", "main_process_ip", "main_process_port")
            if is_for_these
            else ("gpu_ids",)
        )
        return {name: self.config[name] for name in names if name in self.config} | self.given

    def asked(self, request: Request, nodes: Sequence[str]) -> Request:
        """Return the request with the master and the ranks that the flags name, so that they are checked."""
        wishes = self._wishes(len(nodes))
        address, port = self._master(wishes)
        if port and not re.fullmatch("[0-9]{1,5}", port):
            raise InputError(f"the master port of {self.name} must be a number, not {port!r}")
        validate(ProbeOptions, {"master_addr": address or None, "master_port": int(port) if port else None})
        ranks = self._ranks_per_node(wishes, len(nodes))
        if ranks and ranks > MOST_RANKS_PER_NODE:
            raise InputError(
                f"{self.name} asks for {ranks} ranks on a node. The limit is {MOST_RANKS_PER_NODE}."
            )
        by_place = zip(nodes, self.slots.values(), strict=False)
        slots = {node: self.slots.get(node) or count or 1 for node, count in by_place}
        return replace(
            request,
            master_addr=self._agreed("--master-addr", request.master_addr, address) or None,
            master_port=int(self._agreed("--master-port", request.master_port, port) or 0) or None,
            ranks_per_node=int(self._agreed("--nproc-per-node", request.ranks_per_node, ranks) or 0) or None,
            slots=slots or request.slots,
        )

    def _agreed(self, flag: str, ours: object, theirs: object) -> str:
        if ours and theirs and str(ours) != str(theirs):
            raise InputError(f"{flag} is {ours}, and {self.name} asks for {theirs}. Give one.")
        return str(theirs or ours or "")

    def _master(self, given: dict[str, str]) -> tuple[str, str]:
        backend = given.get("rdzv_backend", "static")
        if self.tool == "torchrun" and backend not in ("static", "c10d"):
            return "", ""  # the endpoint is a server of its own, such as etcd
        if endpoint := given.get("rdzv_endpoint") or given.get("dist_init_addr"):
            parts = re.fullmatch(r"(?:tcp://)?\[?(.*?)\]?(?::([0-9]+))?", endpoint, re.DOTALL)
            assert parts
            if parts[2] == "0":  # any free port, which only one node can know
                return "", ""
            return parts[1], parts[2] or (_C10D_PORT if backend == "c10d" else "")
        port = given.get("master_port") or given.get("main_process_port", "")
        return given.get("master_addr") or given.get("main_process_ip", ""), "" if port == "0" else port

    def _ranks_per_node(self, given: dict[str, str], nodes: int) -> int | None:
        if self.is_server:
            sizes = [self.number(name) or 1 for name in SIZES[self.tool] if name in self.given]
            total = math.prod(sizes) if sizes else None
        else:
            total = _number(given.get("num_processes", ""))
        if total and total % nodes:
            raise InputError(
                f"{self.name} asks for {total} ranks in all, which {nodes} nodes cannot share evenly"
            )
        if total:
            return total // nodes
        if given.get("gpu_ids", "all") != "all":
            return len(given["gpu_ids"].split(","))
        return self.number("nproc_per_node") or self.number("num_gpus")
