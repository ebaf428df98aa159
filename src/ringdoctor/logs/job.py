"""The job, rebuilt from its events: who took part, over what, and how far each rank got."""

import math
from collections import Counter, defaultdict
from functools import cached_property

from msgspec import Struct, field

from ringdoctor.logs.events import Event, Log
from ringdoctor.messages.kinds import COMMUNICATION, Kind
from ringdoctor.messages.nccl_choices import endpoint, listed_adapters, listed_endpoints
from ringdoctor.model.findings import JobSummary
from ringdoctor.nccl import version

WORK = (Kind.PROGRESS, Kind.TOKENS, Kind.FLOPS, Kind.TEST_ROW, Kind.SERVING, Kind.FINISHED)
"""Kinds that show the program doing what it was started for."""
STEPS = ("Init START", "Init COMPLETE", "Abort COMPLETE", "Destroy COMPLETE")

BUFFERED_LINES = 300
"""Lines of output that may land after the error which ended a job."""
_STEADY = 3
"""Reports of one wording that show a program at work."""
_SCRIPTS_LAST_LINES = 2
"""What a job script may add once the ranks are done, such as the date."""
_MOST_SPELLINGS = 20
"""A process id under more names than this is that of many containers."""
_HOST_FACTS = (
    Kind.BOOTSTRAP,
    Kind.SOCKETS,
    Kind.ADAPTERS,
    Kind.NETWORK,
    Kind.CHANNEL,
    Kind.INIT,
    Kind.COMMUNICATOR,
    Kind.TEST_RANK,
)


class Host(Struct, dict=True):
    """One host's choices. Lines that name no host are gathered by file."""

    name: str | None
    events: dict[Kind, list[Event]] = field(default_factory=lambda: defaultdict(list))

    def __call__(self, kind: Kind) -> list[Event]:
        return self.events.get(kind, [])

    @cached_property
    def bootstrap(self) -> tuple[str, str] | None:
        """Interface and address."""
        if events := self(Kind.BOOTSTRAP):
            return endpoint(events[0]["endpoint"])
        return self.sockets[0] if self.sockets else None

    @cached_property
    def sockets(self) -> list[tuple[str, str]]:
        """The interfaces and addresses that NCCL listed for TCP."""
        lists = [event["list"] for event in self(Kind.SOCKETS)]
        ends = listed_endpoints(max(lists, key=len, default=""))
        if not ends:  # up to NCCL 2.3 each has a line of its own
            ends = [endpoint(text.partition("<")[0]) for text in lists]
        return list(dict.fromkeys(ends))

    @cached_property
    def adapters(self) -> dict[int, tuple[str, str]]:
        """Name and link layer, by NCCL's index."""
        listed = max((event["list"] for event in self(Kind.ADAPTERS)), key=len, default="")
        return listed_adapters(listed)

    @cached_property
    def network(self) -> str | None:
        """NCCL's name for it. Before 2.6 only the channels or the device lists tell."""
        if names := Counter(event["name"] for event in self(Kind.CHANNEL) or self(Kind.NETWORK)):
            return names.most_common(1)[0][0]
        if self.adapters:
            return "IB"
        found_no_rdma = self(Kind.NO_ADAPTER) or self(Kind.NO_VERBS)
        return "Socket" if self.sockets and found_no_rdma else None

    @cached_property
    def links(self) -> set[str]:
        """The link layers of the adapters that channels use, or else of all."""
        used = {int(event["device"]) for event in self(Kind.CHANNEL)} & self.adapters.keys()
        return {self.adapters[index][1] for index in used or self.adapters}

    @cached_property
    def fabric(self) -> str | None:
        """The network as people name it: NCCL calls RoCE `IB`, and verbs plugins by their own names."""
        return "+".join(sorted(self.links)) if self.links and self.network != "Socket" else self.network

    @cached_property
    def gdr(self) -> bool | None:
        """Whether a channel uses GPUDirect RDMA. None where no channel is logged."""
        channels = self(Kind.CHANNEL)
        return any("GDRDMA" in event["flags"] for event in channels) if channels else None

    @cached_property
    def versions(self) -> set[str]:
        return {event["version"] for event in self(Kind.VERSION)}


class LoggedJob:
    """A job as its logs show it: its hosts and ranks, their choices, and how far they got."""

    def __init__(self, log: Log) -> None:
        self.log = log
        _mend_names(log)
        _drop_held_back_steps(log)
        self.ranks = _world_size(log)
        self.world = [event for event in log(Kind.INIT) if int(event["ranks"]) == self.ranks]
        """The steps of the widest communicator, whose ranks are the job's."""
        self.host_of = {int(e["rank"]): e.host for e in [*log(Kind.TEST_RANK), *self.world] if e.host}
        self._place_events()
        self.hosts: dict[str, Host] = {}
        for event in log(*_HOST_FACTS, Kind.VERSION, Kind.NO_ADAPTER, Kind.NO_VERBS):
            self.hosts.setdefault(event.place, Host(event.host)).events[event.kind].append(event)
        self.named = [host for host in self.hosts.values() if host.name]

    def _place_events(self) -> None:
        """Gives a host to the lines without one, by their process, their rank or their file."""
        events = self.log(*self.log.kinds)
        rank_of = {(e.host, e.pid or 0): int(e["rank"]) for e in self.world if e.pid}
        in_file: dict[str, set[str]] = defaultdict(set)
        of_task: dict[tuple[str, int], str] = {}
        for event in events:
            if event.kind == Kind.FAILURE_HOST:
                event.host = event.host or _short(event["name"])
            if event.host and event.kind != Kind.EXIT:
                in_file[event.file].add(event.host)
                if event.task is not None:
                    of_task[event.file, event.task] = event.host
        # One file that holds channels between hosts may hold the ranks of them all.
        file_per_host = len(self.log.files) > 1 or not self.log.has(Kind.CHANNEL)
        for event in events:
            if event.rank is None:
                event.rank = rank_of.get((event.host, event.pid or 0))
            if event.host is None and event.task is not None:
                event.host = of_task.get((event.file, event.task))
            if event.host is None and event.rank is not None:
                event.host = self.host_of.get(event.rank)
            if event.host is None and len(in_file[event.file]) == 1 and (file_per_host or event.rank is None):
                (event.host,) = in_file[event.file]

    @cached_property
    def nodes(self) -> int | None:
        """How many hosts the job has, including those whose logs are absent."""
        if stated := [int(event["nodes"]) for event in self.log(Kind.COMMUNICATOR)]:
            return max(stated)
        seen = len({event.host for event in self.log(Kind.TEST_RANK)}) or len(self.named)
        shares = set(Counter(self.host_of.values()).values())
        if self.ranks and len(shares) == 1 and self.log.has(Kind.CHANNEL) and self.started:
            share = shares.pop()
            if share > 1 and self.ranks % share == 0:
                return max(seen, self.ranks // share)
        return max([seen, *(int(event["nodes"]) for event in self.log(Kind.LAUNCH_NODES))]) or None

    @cached_property
    def spread(self) -> bool | None:
        """Whether the job spans hosts. None where the log does not tell."""
        if (self.nodes or 0) > 1:
            return True
        if (
            self.log.has(Kind.COMMUNICATOR, Kind.TEST_RANK, Kind.LAUNCH_NODES)
            or len(self.host_of) == self.ranks
        ):
            return False
        if self.log.has(Kind.CHANNEL):
            return True
        only_local = self.log.has(Kind.LOCAL_CHANNEL) and self.started and not self.ranks
        return False if only_local else None

    @cached_property
    def steps(self) -> dict[int, str]:
        """The furthest step of each rank."""
        order = {step: at for at, step in enumerate(STEPS)}
        steps = [(int(event["rank"]), _step(event)) for event in self.world]
        return dict(sorted(steps, key=lambda pair: order[pair[1]]))

    @cached_property
    def started(self) -> bool:
        """Whether NCCL's initialisation ended anywhere, which takes every rank."""
        return any(_step(event) in ("Init COMPLETE", "Destroy COMPLETE") for event in self.world)

    @cached_property
    def connects_at_start(self) -> bool:
        """Whether Init COMPLETE proves the connections. From 2.22 they open only at the first collective."""
        known = self.summary().nccl_version
        # The lines have carried a commId since 2.16.
        return version.parse(known) < (2, 22, 0) if known else not any(event["id"] for event in self.world)

    @cached_property
    def worked(self) -> bool:
        """Whether data is known to have moved."""
        reported = not all(map(_may_be_a_setting, self.progress)) or _longest_series(self.progress) > 1
        return reported or self.ended_in_order or self.log.has(*WORK[1:])

    @cached_property
    def progress(self) -> list[Event]:
        """The lines of progress. A dump of the configuration may read alike, but comes before the start."""
        starts = self.log.last_lines(Kind.BOOTSTRAP, Kind.MEMBER)
        return [event for event in self.log(Kind.PROGRESS) if event.line > starts.get(event.file, 0)]

    @cached_property
    def kept_working(self) -> bool:
        """Whether the program reported step after step, which no stray line of a start-up can mimic."""
        reports = [event for event in self.progress if not event["drawn"]]
        return _longest_series(reports) >= _STEADY or any(map(_stands_for_a_series, reports))

    @cached_property
    def drew_a_bar(self) -> bool:
        """Whether a bar without a result moved step after step. It may count work, or loading."""
        return _longest_series([event for event in self.progress if event["drawn"]]) >= _STEADY

    @cached_property
    def ended_in_order(self) -> bool:
        """Whether the ranks are known to have reached their end."""
        log = self.log
        said_by_a_rank = any(e.rank is not None or e.task is not None for e in log(Kind.FAREWELL))
        # Had a rank failed, the launcher would say so in the same file.
        launched = log.last_lines(Kind.LAUNCH)
        left = any(event.line > launched.get(event.file, event.line) for event in log(Kind.PYTHON_EXIT))
        left = left and not self.failed and not log.has(Kind.TRACEBACK, *COMMUNICATION)
        return said_by_a_rank or left or self._all_signed_off() or "Destroy COMPLETE" in self.steps.values()

    def _all_signed_off(self) -> bool:
        """Return whether every rank's last word is that it is done."""
        log = self.log
        last = log.last_lines(Kind.DONE)
        if not last:
            return False
        later = [event for event in log(Kind.OUTPUT) if event.line > last.get(event.file, event.line)]
        closing = log.not_followed_by(log(Kind.DONE), Kind.BOOTSTRAP, Kind.INIT, Kind.MEMBER)
        done = {int(event["speaker"]) if event["speaker"] else event.rank for event in closing} - {None}
        seen = [event.rank + 1 for event in log(*log.kinds) if event.rank is not None]
        size = max(2, len(done), self.ranks or 0, *seen)
        return len(done) == size and done == set(range(size)) and len(later) <= _SCRIPTS_LAST_LINES

    def worked_before(self, event: Event) -> bool:
        """Return whether the job was at work above this event, or in a file that holds no other work."""
        work = [other for other in self.log(*WORK) if other.file == event.file]
        return self.worked and (not work or any(map(event.follows, work)))

    @cached_property
    def failed(self) -> bool:
        """Whether a process crashed, ended badly or gave up on its peers."""
        exits = any(event["code"] != "0" for event in self.log(Kind.EXIT))
        return exits or self.log.has(
            Kind.WRAPPER, Kind.NCCL_ERROR, Kind.STORE_ERROR, Kind.WATCHDOG, Kind.CRASH
        )

    def fatal(self, events: list[Event]) -> list[Event]:
        """Return the events that the job did not outlive.

        When a job dies, its buffered output lands after the error, so a little later progress is excused.
        """
        slack = BUFFERED_LINES if self.failed or self._ends_without_a_peer else 0
        return self.log.not_followed_by(events, *WORK, slack_lines=slack)

    @cached_property
    def _ends_without_a_peer(self) -> bool:
        """Whether a rank lost its peer after all the work. Without a launcher, nothing else shows a death."""
        return bool(self.log.not_followed_by(self.log(Kind.GLOO_CLOSED), *WORK))

    @cached_property
    def gdr(self) -> bool | None:
        """Whether any host uses GPUDirect RDMA. None where the log does not tell."""
        used = [host.gdr for host in self.hosts.values() if host.gdr is not None]
        if not used and self.spread:
            used = [event["gdr"] == "1" for event in self.log(Kind.CONNECTED) if event["gdr"]]
        return any(used) if used else None

    @cached_property
    def members(self) -> list[str]:
        """The hosts to name in a command."""
        named = [host.name for host in self.named if host.name]
        return named if len(named) > 1 else list(self.log.names)

    def setting(self, name: str) -> Event | None:
        """Return the line that shows a variable's value. NCCL's own word goes before a shell's echo."""
        events = [e for e in self.log(Kind.SETTING) if name in (e["name"], f"NCCL_{e['short']}")]
        return min(events, key=lambda event: not event["name"], default=None)

    def value(self, name: str) -> str:
        """Return a variable's value, or an empty string where the log does not show it."""
        event = self.setting(name)
        return event["value"].rstrip(".,").strip("'\"") if event else ""

    def summary(self) -> JobSummary:
        """Return the job for the report, with the release and the network that most hosts have."""
        versions = Counter(e["version"] for e in self.log(Kind.VERSION) or self.log(Kind.VERSION_MENTIONED))
        fabrics = Counter(host.fabric for host in self.hosts.values() if host.fabric)
        return JobSummary(
            nccl_version=versions.most_common(1)[0][0] if versions else None,
            hosts=self.nodes,
            ranks=self.ranks,
            network=fabrics.most_common(1)[0][0] if fabrics else None,
            gdr=self.gdr,
        )


def _drop_held_back_steps(log: Log) -> None:
    """Drop the steps below a file's last traceback that Ray held back. It prints them as the job ends."""
    tracebacks = log.last_lines(Kind.TRACEBACK)
    for kind in WORK if tracebacks and log.has_workers else ():
        log.kinds[kind] = [
            e for e in log(kind) if e.line < tracebacks.get(e.file, e.line + 1) or not e.says("held-back")
        ]


def _world_size(log: Log) -> int | None:
    """Return the number of ranks, on NCCL's word, else that of nccl-tests, else the program's."""
    sizes = (
        [int(event["ranks"]) for event in log(Kind.INIT, Kind.COMMUNICATOR)]
        or [int(event["rank"]) + 1 for event in log(Kind.TEST_RANK)]
        or [_size(event) for event in log(Kind.WORLD)]
    )
    return max(sizes, default=None)


def _may_be_a_setting(event: Event) -> bool:
    """Return whether a line of progress holds a bare counter, as `epoch: 10` does, and no result."""
    return bool(event["counter"]) and not event.says("result")


def _longest_series(progress: list[Event]) -> int:
    """Return the most values that lines of one wording show for a counter or a result."""
    values = {(event.wording, event["counter"] or event["reading"] or event["drawn"]) for event in progress}
    return max(Counter(wording for wording, _ in values).values(), default=0)


def _stands_for_a_series(event: Event) -> bool:
    """Return whether a report ends a series in the program's own words, or stands in a long bar."""
    return event.message is None or event.says("long-bar")


def _short(name: str) -> str:
    """Return a host's name without its domain. An address stays whole."""
    first = name.partition(".")[0]
    return name if first.isdigit() else first


def _step(event: Event) -> str:
    step = event["step"].lower()
    return next((known for known in STEPS if step and known.lower().endswith(step)), STEPS[0])


def _size(event: Event) -> int:
    return int(event["ranks"]) if event["ranks"] else math.prod(map(int, event["mesh"].split(",")))


def _mend_names(log: Log) -> None:
    """Give each host one name. Torn lines leave pieces of names, and a process id shows whose they are."""
    events = [event for event in log(*log.kinds) if event.host]
    spellings: dict[int, Counter[str]] = defaultdict(Counter)
    for event in events:
        if event.pid and event.host:
            spellings[event.pid][event.host] += 1
    mended = {}
    for names in spellings.values():
        if 1 < len(names) < _MOST_SPELLINGS:
            for name, times in names.items():
                for whole, often in names.items():
                    if often > times and (name.endswith(whole) or whole.endswith(name)):
                        mended[name] = whole
    short = {event.host for event in events if event.pid}
    for event in events:
        name = mended.get(event.host or "", event.host or "")
        event.host = name.partition(".")[0] if name.partition(".")[0] in short else name
