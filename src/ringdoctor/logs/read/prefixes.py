"""Take off what launchers and log collectors put around a line, and keep the host and rank that it names."""

import json
import re
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from ringdoctor.model.text import printable

_NAME = r"[A-Za-z0-9][\w.-]{0,127}"
_DATE = r"\d{4}[-/]\w{2,3}[-/]\d\d,?[T _]\d\d:\d\d:\d\d(?:[.,:]\d{1,9})?(?:Z| ?[+-]\d\d:?\d\d| UTC)?"
_LEVEL = r"(?:DEBUG|INFO|WARNING|ERROR|CRITICAL)"
_PREFIXES = (
    r"\[rank ?(?P<rank>\d{1,7})\]:?",  # torch
    r"\[(?:default|trainer|worker)_?\d{1,4}(?:\|\d{1,4})?\]:",  # torchrun --tee gives the local rank
    r"\[\d{1,10},(?P<rank_mpi>\d{1,7})\] ?<std\w{3,4}>:",  # Open MPI
    r"\[(?P<task_mpi>\d{1,7})\](?:<std\w{3}>:|(?= |$)(?! (?:\S{1,200} )?\w{4} (?:INFO"
    r"|WARN)))",  # MPICH, Horovod
    r"(?P<task>\d{1,6}):(?= |$)",  # srun --label
    r"\([^()]{0,100}?pid= ?(?P<worker>\d{1,8})(?:, ip=(?P<host_ip>[\da-f.:]{3,45}))?\)",  # Ray, vLLM
    r"\((?:raylet|autoscaler|gcs_server)(?:, ip=(?P<host_ray>[\d.]{7,15}))?[^()]{0,20}\)",
    rf"{_LEVEL} \d\d-\d\d \d\d:\d\d:\d\d(?:\.\d{{1,6}})? \[?[\w./-]{{1,80}}:\d{{1,6}}\]",  # vLLM
    rf"\[{_DATE}(?: (?:DP|PP|ATTN_CP)\d{{1,4}}){{0,3}} TP(?P<task_sglang>\d{{1,4}})[\w ]{{0,20}}\]",
    rf"\[pod/(?P<host_pod>{_NAME})/{_NAME}\]",  # kubectl logs --prefix
    rf"\[{_DATE}\] \{{[^{{}}]{{1,80}}\}} {_LEVEL} -(?: \[base\])?",  # Airflow
    rf"\[{_DATE}\]:?|{_DATE}:?(?: std(?:out|err) [FP])?(?= |$)",  # time stamps, CRI
    r"[A-Z][a-z]{2} [A-Z][a-z]{2} [ \d]\d \d\d:\d\d:\d\d \d{4}",  # mpirun --timestamp-output
    r"[0-9a-f]{8} (?:\[rank=(?P<rank_determined>\d{1,7})\] )?\|\|",  # Determined
    r"\[\+? {0,9}\d{1,9}\.\d{1,9}\]|\[?std(?:out|err)[\]:]",  # dmesg, elapsed time, the stream's name
    r"[A-Z][a-z]{2} [ \d]\d \d\d:\d\d:\d\d " rf"(?P<host_syslog>{_NAME}) [\w.-]{{1,40}}(?:\[\d{{1,8}}\])?:",
    rf"(?:- |\| )?\[?{_LEVEL}\]?(?: -| \||:)?(?= )|[>|│](?= |$)|E(?=   )",  # levels, quotations, pytest
    rf"(?P<maybe_compose>{_NAME}) {{1,40}}\|(?= |$)",  # docker compose
    rf"\[(?P<maybe_boxed>{_NAME})(?:[:/ ](?:rank ?(?P<rank_boxed>\d{{1,7}})|\d{{1,8}}))?\]:?(?= |$|\[)",
    rf"(?P<maybe_pdsh>{_NAME}):(?= |$)",  # pdsh, clush, DeepSpeed
)
_BARE = re.compile(r"[\w-]{1,64}:\d{1,8}:\d{1,8} \[\d{1,3}\] ")
"""NCCL's own header at the start of a line, which then has no prefix."""
_NOT_A_HOST = re.compile(
    r"(?:rank|step|epoch|iter|gpu|cuda|device|layer|stage|loss|top|acc|python|c10d|mlx|[dpt]p|[ewi]\d{3})"
    r"[\d_.-]*$|[\d.]+$|torch\..*|.*(?:error|exception|warning|\.(?:py|cc?|cpp|cu|h|so|sh))$",
    re.IGNORECASE,
)
_IPV4 = re.compile(r"\d{1,3}(?:\.\d{1,3}){3}")
_PLAIN_WORD = re.compile(r"[a-z][a-z_-]*")
_COLOUR_CODE = re.compile(r"\[\d[\d;]{0,12}m")
# Colours whose escape byte was spelled out or lost on the way.
_SPELLED_COLOUR = re.compile(
    r"(?:#033|\\033|\\x1b|\\u001b|\\e|\^\[|ESC|\u241b|\ufffd)?" + _COLOUR_CODE.pattern
)
_PROCESS = re.compile(r":(\d{1,8}):\d{1,8} \[-?\d{1,3}\] ")
_HOST_BEFORE = re.compile(r"[A-Za-z0-9_-]{0,64}")
_DOTTED = re.compile(r"[\w-]{1,63}(?:\.[\w-]{1,63}){1,8}")
_LAST_WORDS = re.compile("COMPLETE|START|GDRDMA|CUMEM")
_RECORD_KEYS = ("log", "event", "message", "msg", "MESSAGE", "textPayload", "text")
_LEVEL_KEYS = ("level", "levelname", "severity", "log.level")
_PROGRESS_KEYS = ("epoch", "step", "loss")
_TRACEBACK_KEYS = ("exc_info", "exc_text", "exception")


class Line(NamedTuple):
    """A line without its prefixes, and what they said about who printed it."""

    text: str
    host: str | None = None
    rank: int | None = None
    task: int | None = None
    """The launcher's own number for the process: a rank, or a node where that runs torchrun."""
    pid: int | None = None
    """Set where the line has NCCL's header, which names the host beyond doubt."""
    from_worker: bool = False
    """Whether a prefix names a process of Ray or vLLM."""


def unwrap(raw: str) -> list[str]:
    """Return the lines that were printed, without colours and out of their JSON record."""
    texts = _record(raw) if raw.startswith('{"') else None
    if texts is None:
        texts = raw.split("\\n") if "\\n" in raw else [raw]
    return [_plain(text) for text in texts]


def is_record(raw: str) -> bool:
    """Return whether the line is a log collector's JSON record."""
    return _record(raw) is not None


def _plain(text: str) -> str:
    if not (text.isascii() and text.isprintable()):
        text = printable(text).replace("\xa0", " ").replace("\ufeff", "")
    if _COLOUR_CODE.search(text):
        text = _SPELLED_COLOUR.sub("", text)
    return text.replace("&lt;", "<").replace("&gt;", ">") if "&" in text else text


def _record(raw: str) -> list[str] | None:
    """Return the lines in a JSON record of a log collector, a logger or torch elastic, or None."""
    try:
        record: Any = json.loads(raw)
        body = next(record[key] for key in _RECORD_KEYS if key in record)
        texts = [body["message"] if isinstance(body, dict) else body]
        texts[0] += "".join(f" {key}={record[key]}" for key in _PROGRESS_KEYS if key in record)
        level = next((str(record[key]).upper() for key in _LEVEL_KEYS if key in record), "")
        # A collector may call all of stderr an error.
        if level in ("ERROR", "CRITICAL", "FATAL") and not _is_stderr(record):
            texts[0] = f"ERROR {texts[0]}"
        texts += [record[key] for key in _TRACEBACK_KEYS if isinstance(record.get(key), str)]
        texts += [f"{error['exc_type']}: {error['exc_value']}" for error in record.get("error_detail", ())]
        return [line for text in texts for line in text.splitlines()]
    except (ValueError, TypeError, KeyError, AttributeError, StopIteration, RecursionError):
        return None


def _is_stderr(record: dict[str, Any]) -> bool:
    """Return whether a collector, such as Airflow's, made the record from a line of stderr."""
    return any(str(record.get(key)).endswith("stderr") for key in ("stream", "chan", "logger", "logName"))


def peel(text: str, hosts: Mapping[int, str] | None = None) -> list[Line]:
    """Take off the prefixes, and part the lines that ranks glued together by writing at once.

    `hosts`, by process id, tells where a host's name begins when the line before it ends in a word.
    """
    first = Line(text.rstrip()) if _BARE.match(text) else _peel(text)
    text = first.text
    lines, start, host, pid = [], 0, first.host, None
    for header in _PROCESS.finditer(text):
        before = text[max(start, header.start() - 64) : header.start()]
        name = _HOST_BEFORE.match(before[::-1])[0][::-1]  # type: ignore[index]
        if _DOTTED.fullmatch(text, start, header.start()):
            name = text[start : header.start()]
        elif header.start() - len(name) > start:
            known = (hosts or {}).get(int(header[1]), host or "")
            name = known if known and name.endswith(known) else _LAST_WORDS.split(name)[-1]
        if part := text[start : header.start() - len(name)].strip():
            lines.append(Line(part, host, first.rank, first.task, pid))
        start, host, pid = header.end(), name or None, int(header[1])
    return [*lines, Line(text[start:], host, first.rank, first.task, pid, first.from_worker)]


@cache
def _prefix() -> re.Pattern[str]:
    return re.compile(r"\s{0,40}(?:" + "|".join(_PREFIXES) + ")")


def _peel(text: str) -> Line:
    found: dict[str, str] = {}
    at = 0
    for _ in range(8):
        match = _prefix().match(text, at)
        if not match:
            break
        named = {key.partition("_")[0]: value for key, value in match.groupdict().items() if value}
        if name := named.pop("maybe", None):
            if _is_host(name):
                named["host"] = name.removeprefix("slurmstepd-")
            elif not (_PLAIN_WORD.fullmatch(name) and _continues(text, match.end())):
                break
        found = {**named, **found}
        at = match.end()
    rank, task = (int(found[key]) if key in found else None for key in ("rank", "task"))
    return Line(text[at:].strip(), found.get("host"), rank, task, from_worker="worker" in found)


def _is_host(name: str) -> bool:
    """Guess whether `name: ` is a host. Cluster nodes have a number, and words like `step1` are known."""
    if _IPV4.fullmatch(name):
        return True
    return any(map(str.isdigit, name)) and (name[:3] == "gpu" or not _NOT_A_HOST.match(name))


def _continues(text: str, at: int) -> bool:
    """Whether a word such as `worker: ` stands before what is clearly a line's start."""
    return bool(re.match(r" ?(?:\[rank\d|Traceback |[\w.]{1,100}(?:Error|Exception)\b)", text[at : at + 120]))
