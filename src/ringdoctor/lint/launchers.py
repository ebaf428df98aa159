"""The commands that start ranks. Those built on torchrun get their options under torchrun's names."""

import re
from itertools import pairwise

from ringdoctor.launchers.commands import MODULES, SERVERS, recognise
from ringdoctor.lint import invocations
from ringdoctor.lint.facts import Context, Facts, Launch
from ringdoctor.lint.invocations import Given, Invocation
from ringdoctor.lint.text.placed import UNKNOWN, Text

TOOLS = ("torchrun", "accelerate", "deepspeed")
STARTERS = (*TOOLS, *SERVERS)
PYTHON = re.compile(r"python[\d.]*")
NAMES = {
    "num_machines": "nnodes",
    "num_nodes": "nnodes",
    "machine_rank": "node_rank",
    "main_process_ip": "master_addr",
    "main_process_port": "master_port",
    "num_gpus": "nproc_per_node",
}
"""torchrun's name for the options of accelerate and DeepSpeed."""
_FROM_THE_ENVIRONMENT = (
    *("nnodes", "nproc_per_node", "node_rank", "master_addr", "master_port"),
    *("rdzv_backend", "rdzv_endpoint", "rdzv_conf", "standalone"),
)
_LIGHTNING_COMMANDS = {"fit", "validate", "test", "predict"}


def read(
    name: str, words: list[Text], context: Context, environment: dict[str, Text], facts: Facts
) -> Launch:
    """Return the launch that `words` make, whose first is the program `name`, and record its options."""
    table, length = recognise([name, *(word.s for word in words[1:6])]) or ("", 1)
    if length > 2 and not (PYTHON.fullmatch(name) or words[0].literal is None or not name):
        table = ""  # a debugger or a profiler, which may take options of its own after the module's name
    tool = "torchrun" if table == "torch.distributed.launch" else table
    # The folder before a program's name often comes from a variable on another line.
    named = words[length - 1] if tool in TOOLS and name not in TOOLS else words[0]
    at = named.at[-len(re.split(r"[^\w.-]", named.s)[-1])] if named.s else 0
    if tool not in TOOLS:
        tool = "python" if PYTHON.fullmatch(name) else "program"
    launch = Launch(tool, at, context, {}, words[1:], environment, name, words=words)
    if table:
        options, rest = invocations.split(table, words[length:])
        facts.observations.append(Invocation(table, at, options, rest, context, environment))
        if tool in TOOLS:
            _take_options(launch, options, rest)
    elif _is_lightning(words):
        options = [
            one for one in invocations.split("lightning", words)[0] if one.written.startswith("--trainer.")
        ]
        facts.observations.append(Invocation("lightning", at, options, [], context, environment))
    return launch


def _is_lightning(words: list[Text]) -> bool:
    has_command = any(word.s in _LIGHTNING_COMMANDS for word in words[1:5])
    return has_command and any(word.s.startswith("--trainer.") for word in words)


def _take_options(launch: Launch, options: list[Given], rest: list[Text]) -> None:
    if launch.tool == "torchrun":
        inherited = {name: launch.environment.get(f"PET_{name.upper()}") for name in _FROM_THE_ENVIRONMENT}
        launch.options = {name: value for name, value in inherited.items() if value}
    for option in options:
        if option.written:
            name = option.name or option.written.lstrip("-").replace("-", "_")
            given = option.value if option.value and option.value.s else Text.made(UNKNOWN, option.word.start)
            launch.options[NAMES.get(name, name)] = given
        else:
            launch.has_hidden_options, launch.options[UNKNOWN] = True, option.word
    launch.arguments = rest
    # accelerate takes what is left out from its configuration file, and DeepSpeed from its host file.
    # A launcher without a script was cut short, by a broken line or by a caller that adds the rest.
    cut_short = not rest or rest[0].s.startswith(" ")
    launch.has_hidden_options |= launch.tool != "torchrun" or cut_short


def module_flag(words: list[Text]) -> int | None:
    """Return where `-m MODULE` stands among the words, if MODULE is a launcher."""
    pairs = enumerate(pairwise(words))
    return next((at for at, (flag, word) in pairs if flag.s == "-m" and word.s in MODULES), None)


def runs_module(words: list[Text]) -> bool:
    """Tell whether this is `$PYTHON -u -m MODULE`, where MODULE is a launcher."""
    return words[0].opaque and module_flag(words[1:4]) is not None
