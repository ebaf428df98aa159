"""Asks every node for its part of a job's state, and puts the parts together as a `JobSample`."""

import binascii
import contextlib
import time
import zlib
from collections import Counter
from collections.abc import Mapping
from typing import Any

import msgspec

from ringdoctor.agent.job.observe.sample import SECONDS
from ringdoctor.agent.job.operations import OBSERVE, Member, Observe, Observed, Selection
from ringdoctor.logs.read import flight_recorder, ras
from ringdoctor.model.errors import InputError
from ringdoctor.model.findings import NotChecked
from ringdoctor.model.job import Frame, JobSample, NodeSample, Process, RankSample, Stack
from ringdoctor.sampling import py_spy
from ringdoctor.survey.session import Session, Wait

_PATIENCE_SECONDS = SECONDS + 5
_MOST_NODES_IN_JSON = 32
"""RAS's JSON has every rank's counts, and grows too large for a bigger job. Its text lists the odd ones."""
_SOURCES = {"dumps": "the Flight Recorder", "gpus": "NVML", "sockets": "TCP details"}


class Sampler:
    """Takes one sample after another of the ranks that `selections` choose on each node.

    `wait` stands in for `Session.wait`, for a caller that has work of its own to do meanwhile.
    """

    def __init__(
        self, session: Session, selections: Mapping[str, Selection], wait: Wait | None = None
    ) -> None:
        self._session, self._wait = session, wait or session.wait
        self.selections = dict(selections)
        self.ras_text: str | None = None
        """RAS's answer in the latest sample, as it came."""
        self._known: dict[tuple[str, int | None], RankSample] = {}
        self._ras_nodes = list(selections)
        self._has_py_spy: set[str] = set()

    def take(self, seconds: int = 1, *, dumps: bool = True) -> JobSample:
        """Return a sample, for which the stacks are read for `seconds`. With 0 they are read once.

        `dumps` has the ranks write their Flight Recorder's dump, which takes their time and a second of ours.
        """
        py_spy.deliver(self._session, self.selections.keys() - self._has_py_spy, self._wait)
        self._has_py_spy.update(self.selections)
        self._ras_nodes = [
            node for node in {**dict.fromkeys(self._ras_nodes), **self.selections} if node in self.selections
        ]
        asking = next((node for node in self._ras_nodes if node not in self._session.lost), None)
        each: dict[str, Observe] = {
            node: {
                "selection": selection,
                "seconds": seconds,
                "ras": self._ras_request() if node == asking else None,
                "dumps": dumps,
            }
            for node, selection in self.selections.items()
        }
        call = self._session.submit(OBSERVE, each)
        self._wait(call, seconds + _PATIENCE_SECONDS)
        answers = {node: call.results[node] for node in each if node in call.results}
        sample = _assemble(answers)
        sample.unanswered = sorted(call.waiting)
        failed = {node: f"the agent failed: {error}" for node, error in call.errors.items()}
        sample.lost = {**failed, **self._session.lost}
        self._add_ras(sample, answers, asking)
        self._add_the_gone(sample)
        return sample

    def _ras_request(self) -> str:
        as_json = "SET FORMAT json\n" if len(self.selections) <= _MOST_NODES_IN_JSON else ""
        return f"TIMEOUT 2\n{as_json}VERBOSE STATUS\n"

    def _add_ras(self, sample: JobSample, answers: dict[str, Observed], asked: str | None) -> None:
        """Read RAS's answer. If there is none, another node asks next time: any one gets the whole job's."""
        self.ras_text = answers[asked]["ras"] if asked in answers else None
        if self.ras_text:
            with contextlib.suppress(InputError):
                sample.ras = ras.read_status(self.ras_text)
                launched = ras.launched_by_process(self.ras_text)
                counts = {(sample.addresses.get(host), pid): n for (host, pid), n in launched.items()}
                for rank in sample.ranks:
                    rank.collectives = counts.get((rank.node, rank.pid or 0))
        elif asked is not None:
            if why := sample.nodes.get(asked, NodeSample()).missing.pop("ras", None):
                sample.not_checked.append(NotChecked("NCCL's RAS", why))
            stopped = {rank.node for rank in sample.ranks if rank.state in ("T", "t")}
            able = {rank.node for rank in sample.ranks} - stopped
            others = [node for node in self._ras_nodes if node != asked]
            self._ras_nodes = sorted([*others, asked], key=lambda node: node not in able)

    def _add_the_gone(self, sample: JobSample) -> None:
        """Keep the ranks that an earlier sample had, and that their node no longer has."""
        present = {_identity(rank): rank for rank in sample.ranks}
        numbers = {rank.number for rank in sample.ranks} - {None}
        for key, rank in self._known.items():
            if key not in present and rank.node in sample.nodes and rank.number not in numbers:
                gone = RankSample(
                    node=rank.node, number=rank.number, label=rank.label, pid=rank.pid, gone=True
                )
                sample.ranks.append(gone)
        self._known.update(present)
        sample.ranks.sort(key=lambda rank: (rank.number is None, rank.number or 0))
        for rank in sample.ranks:
            placed = sample.placement.setdefault(rank.node, [])
            if rank.number is not None and rank.number not in placed:
                placed.append(rank.number)


def _identity(rank: RankSample) -> tuple[str, int | None]:
    return rank.node, -(rank.pid or 0) if rank.number is None else rank.number


def _assemble(answers: dict[str, Observed]) -> JobSample:
    sample = JobSample(time=time.time(), ranks=[])
    stacks: dict[Stack, int] = {}
    members: list[Member] = []
    for node, answer in answers.items():
        own = [tuple(Frame(*frame) for frame in stack) for stack in answer["stacks"]]
        places = [stacks.setdefault(stack, len(stacks)) for stack in own]
        sample.ranks += [_rank(node, seen, places) for seen in answer["ranks"]]
        sample.launchers += [_rank(node, seen, places) for seen in answer["launchers"]]
        sample.nodes[node] = part = msgspec.convert(answer["node"], NodeSample)
        part.missing = {_SOURCES.get(source, source): why for source, why in part.missing.items()}
        members += answer["members"]
        if expected := [number for member in answer["members"] for number in member["expects"]]:
            sample.placement[node] = expected
        for number, packed in answer["dumps"].items():
            with contextlib.suppress(InputError):
                data = zlib.decompress(binascii.a2b_base64(packed))
                sample.dumps.append(flight_recorder.load(data, f"flight-recorder-{number}"))
    sample.stacks = list(stacks)
    flight_recorder.drop_agreed_calls(sample.dumps)
    members.sort(key=lambda member: not member["is_rank"])
    sample.world_size = next((member["world_size"] for member in members if member["world_size"]), None)
    sample.master = next((member["master"] for member in members if member["master"]), "")
    sample.addresses = _addresses(sample)
    return sample


def _rank(node: str, seen: dict[str, Any], places: list[int]) -> RankSample:
    """Return a rank whose stacks are places in the job's list, and no longer in its node's."""
    rank = msgspec.convert({**seen, "node": node}, RankSample)
    rank.burst = [places[at] for at in rank.burst]
    processes: list[Process] = [rank, *rank.children]
    for process in processes:
        process.stack = None if process.stack is None else places[process.stack]
        process.native = None if process.native is None else places[process.native]
    return rank


def _addresses(sample: JobSample) -> dict[str, str]:
    """Return the node of each address that only one node has. A container bridge's is on all of them."""
    pairs = {
        (one, node) for node, part in sample.nodes.items() for port in part.ports for one in port.addresses
    }
    owners = Counter(address for address, _ in pairs)
    return {address: node for address, node in sorted(pairs) if owners[address] == 1}
