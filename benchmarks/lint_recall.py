"""How many mistakes lint finds in real launch files: python benchmarks/lint_recall.py FOLDER [--show]

Each kind of mistake is planted, by a text substitution that knows nothing of lint's readers, into files that
do not have it. FOLDER holds one subfolder for each source, and a source gives at most three files to a kind.
Nothing is run, and no file is changed.
"""

import re
import sys
from collections import Counter
from pathlib import Path

from ringdoctor.lint.judge import judge
from ringdoctor.lint.limits import Refused
from ringdoctor.lint.text.source import Source
from ringdoctor.rules.env.problem import Versions

MOST_PER_SOURCE = 3
CODE = r"(?m)^(?![ \t]*(?:#|echo|print|log))([^#\n]*?)"
SEVERAL = r"(?m)^#SBATCH (?:--nodes|-N)[ =]*(?:[2-9]|[1-9]\d+)\b"
LAUNCHER = r"(?:torchrun|python3? (?:-u )?-m torch\.distributed\.(?:run|launch))\s"
BATCH = (SEVERAL, CODE + LAUNCHER, CODE + r"\bsrun\s", CODE + "--nnodes")
VALUE = r"""(?:"[^"\n]*"|\$\([^)\n]*\)|[^\s"'\\])+"""
SET = r"(?<![\w${])NCCL_(?:DEBUG|SOCKET_IFNAME|IB_HCA)(?=[\"']?\]? ?=[^=]|[\"']?: |[\"']?\n\s+value:)"

# The mistake: what a file must have, the substitution, and the id that should appear.
KINDS = {
    "misspelt name": ((), CODE + SET, r"\1NCCL_SOCKET_IFNAM", "env.unknown"),
    "removed name": ((), CODE + SET, r"\1NCCL_LL_THRESHOLD", "env.removed"),
    "glob in a filter": (
        (),
        CODE + r"((?<![\w${])NCCL_SOCKET_IFNAME[\"']?\]?(?: ?= ?|: |\n\s+value: )[\"']?)[a-z^][\w,.]*",
        r"\1\2eth*",
        "env.bad-value",
    ),
    "rank expanded early": (
        BATCH,
        CODE + r"(rank[ =]\"?)\\(\$\{?SLURM_(?:PROC|NODE)ID)",
        r"\1\2\3",
        "launch.rank-expanded-early",
    ),
    "rank added unescaped": (
        (*BATCH, r"(?s)\A(?!.*(?:node.rank|-c\s+'))"),
        CODE + "--nnodes",
        r"\1--node_rank=$SLURM_NODEID --nnodes",
        "launch.rank-expanded-early",
    ),
    "srun left out": (
        BATCH,
        rf"(?m)^([ \t]*)srun\s(?:[^\n'\"]|\"[^\"\n]*\"|\\\n)*?(?=[^\s'\"]*{LAUNCHER})",
        r"\1",
        "launch.missing-srun",
    ),
    "wrong node count": (BATCH, CODE + rf"--nnodes[ =]{VALUE}", r"\1--nnodes=77", "launch.shape"),
    "a task for each GPU": (
        (*BATCH, r"(?s)\A(?!.*srun[^\n]*tasks-per-node)(?!.*#SBATCH (?:-n|--ntasks)[ =])"),
        r"(?m)^(#SBATCH --n?tasks-per-node[ =])1\b",
        r"\g<1>4",
        "launch.shape",
    ),
    "more ranks than GPUs": (
        (*BATCH, r"(?m)^#SBATCH --(?:gres[ =]gpu:|gpus-per-node)"),
        CODE + rf"--nproc.per.node[ =]{VALUE}",
        r"\1--nproc_per_node=16",
        "launch.shape",
    ),
    "loopback master": (
        BATCH,
        CODE + rf"(--(?:master.addr|rdzv.endpoint)[ =]){VALUE}",
        r"\1\2localhost:1",
        "rendezvous.loopback",
    ),
    "c10d without an endpoint": (
        (*BATCH, "c10d"),
        CODE + rf"--rdzv.endpoint[ =]{VALUE}",
        r"\1",
        "launch.endpoint",
    ),
    "node rank out of range": (
        (CODE + LAUNCHER, CODE + r"--nnodes[ =]\d+\s"),
        CODE + rf"--node.rank[ =]{VALUE}",
        r"\1--node_rank=99",
        "launch.shape",
    ),
}


def ids(path: Path, text: str) -> set[str]:
    return {result.finding.id for result in judge(Source(path.name, text.encode()), Versions())}


def main(folder: Path, show: bool) -> None:
    planted: Counter[str] = Counter()
    caught: Counter[str] = Counter()
    for source in sorted(folder.iterdir()):
        used: Counter[str] = Counter()
        for path in sorted(path for path in source.rglob("*") if path.is_file()):
            text = path.read_text(errors="replace")
            for kind, (needs, pattern, replacement, expected) in KINDS.items():
                if used[kind] >= MOST_PER_SOURCE or not all(re.search(need, text) for need in needs):
                    continue
                spoilt = re.sub(pattern, replacement, text)
                try:
                    if spoilt == text or expected in ids(path, text):
                        continue
                    hit = expected in ids(path, spoilt)
                except Refused:
                    continue
                used[kind] += 1
                planted[kind] += 1
                caught[kind] += hit
                if show and not hit:
                    print(f"missed: {kind}: {path}")
    for kind in planted:
        print(f"{kind:26}{caught[kind]:5} of {planted[kind]}")
    print(
        f"{'all':26}{caught.total():5} of {planted.total()}  {caught.total() / max(planted.total(), 1):.0%}"
    )


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), "--show" in sys.argv)
