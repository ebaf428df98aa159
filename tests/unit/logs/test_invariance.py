"""Prefixes, interleaving, noise and encodings do not change the answer."""

import bz2
import gzip
import json
import lzma
import random

import pytest

from ringdoctor.api.explain import explain
from ringdoctor.logs.read.prefixes import peel
from tests.support.logs.cases import CASES
from tests.support.logs.writing import answer, explained

STAMP = "2026-03-01T10:20:30.123456Z"
PREFIXES = {
    "srun": lambda n, line: f"{n:2}: {line}",
    "torchrun": lambda n, line: f"[default0]:{line}",
    "mpirun": lambda n, line: f"[1,{n}]<stdout>:{line}",
    "pdsh": lambda n, line: f"node0{n + 1}: {line}",
    "ringdoctor": lambda n, line: f"[node0{n + 1}] {line}",
    "ray": lambda n, line: f"\x1b[36m(RayTrainWorker pid=70{n}, ip=10.0.0.{n + 1})\x1b[0m {line}",
    "vllm": lambda n, line: f"(Worker_TP{n} pid=70{n}) ERROR 03-01 10:20:30 [executor.py:585] {line}",
    "sglang": lambda n, line: f"[2026-03-01 10:20:30 TP{n}] {line}",
    "kubectl": lambda n, line: f"[pod/node0{n + 1}/trainer] {STAMP} {line}",
    "cri": lambda n, line: f"{STAMP} stderr F {line}",
    "compose": lambda n, line: f"node0{n + 1}  | {line}",
    "docker": lambda n, line: json.dumps({"log": line + "\n", "stream": "stderr"}).replace("<", "\\u003c"),
    "airflow 2": lambda n, line: f"[2026-03-01, 10:20:30 UTC] {{subprocess.py:93}} INFO - {line}",
    "airflow 3": lambda n, line: json.dumps({"timestamp": STAMP, "level": "info", "event": line}),
    "progress bar": lambda n, line: f" 40%|####      | 4/10 [00:04<00:06]\r\x1b[K{line}",
}
NOISE = [
    "",
    "Loading checkpoint shards: 100%|##########| 4/4",
    "UserWarning: error_on_nonfinite is deprecated; timeout=1800",
    "wandb: Network error resolved, resuming",
    "\u8bad\u7ec3\u5f00\u59cb \U0001f680",
    "x" * 20_000,
]
ENCODINGS = {
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": lambda text: text.replace("\n", "\r").encode(),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 unmarked": lambda text: text.encode("utf-16-be"),
    "invalid bytes": lambda text: b"caf\xe9 \xff\xfe\n" + text.encode(),
    "hole": lambda text: b"\0" * 5000 + b"\n" + text.encode(),
    "no last line end": lambda text: text.encode().rstrip(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip cut short": lambda text: gzip.compress(text.encode())[:-6],
    "bzip2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode(), preset=0),
}


def sides():
    for name, case in CASES.items():
        yield name, case.fault, case.cause
        yield f"twin of {name}", case.twin, case.twin_is


def interleaved(files, chance):
    """One file, in which each node's lines keep their order."""
    turns = [number for number, lines in enumerate(files) for _ in lines]
    chance.shuffle(turns)
    readers = list(map(iter, files))
    return [next(readers[number]) for number in turns]


@pytest.mark.parametrize("prefix", PREFIXES.values(), ids=PREFIXES)
def test_prefixes(prefix, tmp_path):
    for name, files, wanted in sides():
        prefixed = [[prefix(number, line) for line in lines] for number, lines in enumerate(files)]
        assert answer(explained(tmp_path, *prefixed)) == wanted, name


@pytest.mark.parametrize("seed", range(12))
def test_interleaving_and_noise(seed, tmp_path):
    chance = random.Random(seed)
    for name, case in CASES.items():
        prefix = PREFIXES[chance.choice(["srun", "mpirun", "pdsh", "ringdoctor", "kubectl", "sglang"])]
        files = [[prefix(number, line) for line in lines] for number, lines in enumerate(case.fault)]
        noise = chance.choices(NOISE, k=8)
        assert answer(explained(tmp_path, interleaved([*files, noise], chance))) == case.cause, name


@pytest.mark.parametrize("seed", range(6))
def test_healthy_jobs_stay_so_when_interleaved(seed, tmp_path):
    chance = random.Random(seed)
    for name, case in CASES.items():
        if case.twin_is == "healthy":
            lines = interleaved([*case.twin, chance.choices(NOISE, k=8)], chance)
            assert answer(explained(tmp_path, lines)) == "healthy", name


@pytest.mark.parametrize("seed", range(6))
def test_glued_lines(seed, tmp_path):
    chance = random.Random(seed)
    for name, case in CASES.items():
        files = [
            [
                "".join(
                    ("" if line.startswith("node0") and chance.random() < 0.3 else "\n") + line
                    for line in lines
                )
            ]
            for lines in case.fault
        ]
        assert answer(explained(tmp_path, *files)) == case.cause, name


@pytest.mark.parametrize("encode", ENCODINGS.values(), ids=ENCODINGS)
def test_encodings(encode, tmp_path):
    for name, case in CASES.items():
        paths = [tmp_path / f"{number}.log" for number in range(len(case.fault))]
        for path, lines in zip(paths, case.fault, strict=True):
            path.write_bytes(encode("\n".join(lines) + "\n"))
        assert answer(explain(paths)) == case.cause, name


@pytest.mark.parametrize(
    ("line", "host", "rank", "task"),
    [
        ("gpu7: [rank3]: boom", "gpu7", 3, None),
        ("12: boom", None, None, 12),
        ("[1,5]<stderr>:boom", None, 5, None),
        ("[pod/train-worker-1/main] boom", "train-worker-1", None, None),
        ("(Worker pid=7, ip=10.0.0.9) boom", "10.0.0.9", None, None),
        ("[node03:rank9] boom", "node03", 9, None),
        ("Mar  1 10:20:30 node04 kernel: boom", "node04", None, None),
        ("node06.cluster.example:70:80 [1] boom", "node06.cluster.example", None, None),
        ("3: node05:70:80 [1] boom", "node05", None, 3),
    ],
)
def test_prefixes_keep_the_host_and_rank(line, host, rank, task):
    assert peel(line)[-1][:4] == ("boom", host, rank, task)


@pytest.mark.parametrize("line", ["step1: boom", "KeyError: boom", "train2.py: boom", "[c10d] boom"])
def test_a_word_before_a_colon_is_not_a_host(line):
    assert peel(line)[-1][:2] == (line, None)
