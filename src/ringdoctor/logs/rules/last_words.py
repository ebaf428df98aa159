"""Failures in words that the table lacks, which a job that worked printed after its last work."""

from collections import deque

from ringdoctor.logs.events import Event
from ringdoctor.logs.job import WORK, LoggedJob
from ringdoctor.logs.read.endings import ending_of, grave_above_ending
from ringdoctor.logs.read.prefixes import peel
from ringdoctor.logs.read.scan import LAST_WORDS
from ringdoctor.messages.details import says
from ringdoctor.messages.kinds import Kind

_FOOTER = 3
"""Without work to date them, only so many of a file's last lines count."""
_EXCUSED_LINES = 25
"""Lines of a traceback or a stack that belong to a harmless message."""


def complaints(job: LoggedJob) -> list[Event]:
    """Return the lines at the end of the files that speak of a failure, with no work after them."""
    log = job.log
    if not job.worked:
        return []
    excused = _excused(job)
    said = (*_alarming(job), *_ominous(job), *_grave(job))
    found = [event for event in said if (event.file, event.line) not in excused]
    found = [event for event in found if not (event.says("tracker") or event.says("informs"))]
    return log.not_followed_by(found, *WORK)


def _alarming(job: LoggedJob) -> list[Event]:
    """Return the program's very last lines with a word such as `failed`, which earlier ones use loosely."""
    log = job.log
    dated = log.last_lines(*WORK)
    files = [file for file in log.files if file in dated or not log.has(Kind.FINISHED)]
    words = {file: deque[Event](maxlen=LAST_WORDS if file in dated else _FOOTER) for file in files}
    for event in log(Kind.OUTPUT):
        if event.file in words:
            words[event.file].append(event)
    # A complaint that names its step reads like progress.
    last = list({event.file: event for event in log(Kind.PROGRESS)}.values())
    for *earlier, final in filter(None, words.values()):
        last += [*(event for event in earlier if not event.says("mere-warning")), final]
    return [event for event in last if event.says("alarming")]


def _ominous(job: LoggedJob) -> list[Event]:
    """Return those of the last few lines below the work with a word such as `cancelled`."""
    found = []
    for file, last_work in job.log.last_lines(*WORK).items():
        for event in ending_of(job.log, file)[-_FOOTER:]:
            text = peel(event.text)[-1].text
            speaks = says(text, "ominous") or says(text, "alarming")
            if speaks and event.line > last_work and not event.says("mere-warning"):
                found.append(event)
    return found


def _grave(job: LoggedJob) -> list[Event]:
    """Return the lines below the work with an error's level, or a piece of a traceback."""
    dated = job.log.last_lines(*WORK)
    endings = {file: ending_of(job.log, file) for file in job.log.files}
    # Some wrappers log all that a program prints as an error, its steps too.
    wrapped = any(len(endings[file]) > 1 and all(e.says("grave") for e in endings[file]) for file in dated)
    found = []
    for file, ending in endings.items():
        above = grave_above_ending(job.log, file) if file in dated else []
        after = [event for event in above + ending if event.line >= dated.get(file, 0)]
        for event in after if file in dated else after[-_FOOTER:]:
            if says(peel(event.text)[-1].text if wrapped else event.text, "grave"):
                found.append(event)
    return found


def _excused(job: LoggedJob) -> set[tuple[str, int]]:
    """Return the lines of messages that are harmless, or that the table has already let pass."""
    log = job.log
    harmless = log(Kind.HARMLESS)[-1000:]
    above = [(e.file, e.line - n) for e in harmless if e.says("raised") for n in range(_EXCUSED_LINES)]
    openers = log(Kind.IGNORED_EXCEPTION, Kind.STORE_CLOSED, Kind.STORE_ERROR)[-1000:]
    below = [(event.file, event.line + n) for event in openers for n in range(_EXCUSED_LINES)]
    return {*above, *below, *((event.file, event.line) for event in harmless)}
