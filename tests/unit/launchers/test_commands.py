"""Launchers' command lines, as the tables read them and as torch's own parser does."""

import pytest

from ringdoctor.launchers.commands import recognise, split
from ringdoctor.launchers.options import table


@pytest.mark.parametrize(
    ("line", "tool", "names", "rest"),
    [
        (
            "/opt/bin/torchrun --nnode 2 --standalone t.py --lr 1",
            "torchrun",
            "nnodes standalone",
            "t.py --lr 1",
        ),
        (
            "python3 -u -m torch.distributed.launch --use_env t.py",
            "torch.distributed.launch",
            "use_env",
            "t.py",
        ),
        ("accelerate launch --num-processes=2 -m pkg", "accelerate", "num_processes module", "pkg"),
        ("deepspeed -H hosts --no_ssh t.py", "deepspeed", "hostfile no_ssh", "t.py"),
        ("vllm serve m -tp 2 --node_rank 1", "vllm", "tensor_parallel_size node_rank", ""),
        ("python -m sglang.launch_server --tp 8 --nccl-init a:1", "sglang", "tp_size dist_init_addr", ""),
    ],
)
def test_a_command_is_recognised_and_split(line, tool, names, rest):
    found, length = recognise(line.split())
    words = line.split()[length:]
    given, end = split(found, words)
    assert (found, [one.option.name for one in given], words[end:]) == (tool, names.split(), rest.split())


@pytest.mark.parametrize("line", ["accelerate config", "vllm bench serve", "python t.py", ""])
def test_other_commands_are_not_launchers(line):
    assert recognise(line.split()) is None


def test_abbreviations_are_read_as_getopt_reads_them():
    names = {
        word: {o.name for o in table("sbatch").meanings(word)} for word in ("--node", "--tasks", "--x1y")
    }
    assert names == {
        "--node": {"nodes", "nodelist", "nodefile"},
        "--tasks": {"ntasks-per-node"},
        "--x1y": set(),
    }


@pytest.mark.slow
def test_the_table_agrees_with_the_installed_torchrun():
    for action in pytest.importorskip("torch.distributed.run").get_args_parser()._actions:
        for spelling in action.option_strings:
            assert (table("torchrun").options[spelling].arity == "0") == (action.nargs == 0), spelling
