"""The options of torchrun and of the launchers built on it, under torchrun's names."""

import re
from itertools import pairwise

from ringdoctor.lint.facts import Context, Launch
from ringdoctor.lint.text.placed import UNKNOWN, Text

MODULES = {
    "torch.distributed.run": "torchrun",
    "torch.distributed.launch": "torchrun",
    "accelerate.commands.launch": "accelerate",
    "deepspeed.launcher.runner": "deepspeed",
}
TOOLS = ("torchrun", "accelerate", "deepspeed")
PYTHON = re.compile(r"python[\d.]*")
_NAMES = {
    "num_machines": "nnodes",
    "num_nodes": "nnodes",
    "machine_rank": "node_rank",
    "main_process_ip": "master_addr",
    "main_process_port": "master_port",
    "num_gpus": "nproc_per_node",
}
# argparse accepts any unambiguous prefix, and `--nnode` is common.
_TORCHRUN = (
    *("nnodes", "nproc_per_node", "node_rank", "master_addr", "master_port"),
    *("rdzv_backend", "rdzv_endpoint", "rdzv_conf", "standalone"),
)
_FLAGS = re.compile(
    r"standalone|m|module|no_\w+|run_path|use_\w+|virtual_local_rank|multi_gpu|cpu|tpu|same_network|debug|q"
    r"|quiet|force_multi|enable_cpu_affinity|bind_cores_to_rank"
)


def read(name: str, words: list[Text], context: Context, environment: dict[str, Text]) -> Launch:
    """Return the launch that `words` make, of which the first is the program `name`."""
    tool, rest = _tool(name, words)
    # The folder before a program's name often comes from a variable on another line.
    named = words[-len(rest) - 1] if tool in TOOLS and name not in TOOLS else words[0]
    at = named.at[-len(re.split(r"[^\w.-]", named.s)[-1])] if named.s else 0
    launch = Launch(tool, at, context, arguments=rest, environment=environment, program=name)
    if tool not in TOOLS:
        return launch
    if tool == "torchrun":
        inherited = {option: environment.get(f"PET_{option.upper()}") for option in _TORCHRUN}
        launch.options = {option: value for option, value in inherited.items() if value}
    _read_options(launch, rest)
    return launch


def _read_options(launch: Launch, rest: list[Text]) -> None:
    """Take the launcher's own options from the words after its name, and leave the rest as arguments."""
    at = 0
    while at < len(rest) and (rest[at].s.startswith("-") or rest[at].opaque):
        word, at = rest[at], at + 1
        match = re.match(r"--?([\w-]+)(=|$)", word.s)
        if not match:
            launch.has_hidden_options, launch.options[UNKNOWN] = True, word
            continue
        option, value = _canonical(match[1].replace("-", "_")), word[match.end() :]
        if not match[2] and not _FLAGS.fullmatch(option):
            value = Text.made(UNKNOWN, word.start)
            if at < len(rest) and not rest[at].s.startswith("--"):
                value, at = rest[at], at + 1
        launch.options[option] = value if value.s else Text.made(UNKNOWN, word.start)
    launch.arguments = rest[at:]
    # accelerate takes what is left out from its configuration file, and DeepSpeed from its host file.
    # A launcher without a script was cut short, by a broken line or by a caller that adds the rest.
    cut_short = not launch.arguments or launch.arguments[0].s.startswith(" ")
    launch.has_hidden_options |= launch.tool != "torchrun" or cut_short


def runs_module(words: list[Text]) -> bool:
    """Tell whether this is `$PYTHON -u -m MODULE`, where MODULE is a launcher."""
    return words[0].opaque and any(
        flag.s == "-m" and word.s in MODULES for flag, word in pairwise(words[1:4])
    )


def _tool(name: str, words: list[Text]) -> tuple[str, list[Text]]:
    if name == "accelerate":
        return ("accelerate", words[2:]) if [word.s for word in words[1:2]] == ["launch"] else ("program", [])
    if name in TOOLS:
        return name, words[1:]
    for at, word in enumerate(words[1:6], 1):
        if word.s in MODULES and words[at - 1].s.endswith("m"):
            return MODULES[word.s], words[at + 1 :]
    return "python" if PYTHON.fullmatch(name) else "program", words[1:]


def _canonical(option: str) -> str:
    longer = [name for name in _TORCHRUN if name.startswith(option)]
    return longer[0] if len(longer) == 1 and len(option) > 2 else _NAMES.get(option, option)
