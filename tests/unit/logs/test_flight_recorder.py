import json
import os
import pickle

import pytest

from ringdoctor.api.explain import explain
from ringdoctor.logs.read import flight_recorder
from ringdoctor.model.errors import InputError
from ringdoctor.rules.job.flight_recorder import analyse
from tests.support.logs.writing import answer, connected, explained

DONE = [("all_reduce", 4, "completed")] * 2
WAITS = [*DONE, ("all_reduce", 4, "scheduled")]


def dump(groups, first=1):
    """`groups` gives each group's members and this rank's calls in it."""
    entries = [
        {
            "process_group": (name, "pg"),
            "collective_seq_id": number,
            "profiling_name": f"nccl:{call}",
            "input_sizes": [[size]],
            "input_dtypes": ["Float"],
            "state": state,
            "frames": [
                {"filename": "/lib/torch/x.py", "line": 1},
                {"filename": "/srv/train.py", "line": 40 + number},
            ],
        }
        for name, (_, calls) in groups.items()
        for number, (call, size, state) in enumerate(calls, first)
    ]
    config = {name: {"ranks": str(members)} for name, (members, _) in groups.items()}
    return {"version": "2.10", "pg_config": config, "entries": entries}


def write(folder, *calls, encode=pickle.dumps):
    for rank, made in enumerate(calls):
        if made is not None:
            (folder / f"trace_{rank}").write_bytes(encode(dump({"0": (list(range(len(calls))), made)})))
    return folder


@pytest.mark.parametrize(
    "encode", [pickle.dumps, lambda d: pickle.dumps(d, 2), lambda d: json.dumps(d).encode()]
)
def test_the_missing_rank_and_its_host(encode, tmp_path):
    explained(tmp_path, connected(1), connected(2))
    finding = explain(write(tmp_path, WAITS, DONE, encode=encode)).findings[0]
    assert (finding.id, finding.nodes) == ("job.collective-mismatch", ["node02"])
    assert finding.summary.startswith("Rank 1 never called collective 3")
    assert "/srv/train.py:43" in finding.summary


@pytest.mark.parametrize("odd", [("broadcast", 4, "scheduled"), ("all_reduce", 8, "scheduled")])
def test_the_rank_that_called_another(odd, tmp_path):
    summary = explain(write(tmp_path, WAITS, [*DONE, odd], WAITS)).findings[0].summary
    assert f"rank 1 called {odd[0]} [{odd[1]}]" in summary
    assert "ranks 0,2 called all_reduce [4]" in summary


def test_the_rank_without_a_dump(tmp_path):
    finding = explain(write(tmp_path, WAITS, WAITS, None, WAITS)).findings[0]
    assert (finding.id, "rank 2 wrote no dump" in finding.summary) == ("job.rank-failed", True)


@pytest.mark.parametrize(
    "calls",
    [
        [DONE, DONE * 2],
        [[("all_to_all", 4, "completed")], [("all_to_all", 9, "completed")]],
        [WAITS, WAITS, None, None],
        [WAITS, WAITS],
    ],
    ids=["taken at different times", "uneven by design", "one node's dumps", "all in one call"],
)
def test_look_alikes_blame_no_rank(calls, tmp_path):
    assert answer(explain(write(tmp_path, *calls))) == "unknown"


def test_a_collective_that_all_entered_points_away_from_the_program(tmp_path):
    assert "entered the same collective" in explain(write(tmp_path, WAITS, WAITS)).findings[0].summary


def test_the_cause_is_the_rank_that_waits_nowhere():
    groups = [
        {"a": ([0, 1], WAITS)},
        {"a": ([0, 1], DONE), "b": ([1, 2], WAITS)},
        {"b": ([1, 2], DONE)},
    ]
    dumps = [flight_recorder.load(pickle.dumps(dump(made)), f"t_{rank}") for rank, made in enumerate(groups)]
    (finding,) = analyse(dumps, {2: "node09"})
    assert (finding.summary[:6], finding.nodes) == ("Rank 2", ["node09"])


def test_buffers_that_wrapped_at_different_places_agree():
    made = [dump({"0": ([0, 1], WAITS)}, first=100), dump({"0": ([0, 1], WAITS[1:])}, first=101)]
    assert not analyse(flight_recorder.load(pickle.dumps(d), f"t_{n}") for n, d in enumerate(made))


def test_a_pickle_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    (tmp_path / "trace_0").write_bytes(pickle.dumps({"entries": [Trap()]}))
    with pytest.raises(InputError, match="refers to code"):
        explain(tmp_path)
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("data", "why"),
    [
        (pickle.dumps(dump({"0": ([0], WAITS)}))[:-40], "not a readable"),
        (pickle.dumps({"entries": [{"profiling_name": []}]}), "where a name"),
        (b"\x80\x02}r\xff\xff\xff\x7f.", "memo index"),
        (b"\x80\x02})" + b"\x85" * 100_000 + b"Ns.", "nested too deeply"),
    ],
    ids=["cut short", "other shape", "huge memo", "deep"],
)
def test_damaged_dumps_are_refused(data, why):
    with pytest.raises(InputError, match=why):
        flight_recorder.load(data, "trace_0")
