"""`ringdoctor.explain`."""

import os
from collections.abc import Iterable

from ringdoctor.logs.diagnosis import diagnose
from ringdoctor.logs.read.inputs import read
from ringdoctor.model.errors import InputError
from ringdoctor.model.findings import Report, ignoring
from ringdoctor.options.declare import Unpack, validate
from ringdoctor.options.files import ExplainOptions

PathLike = str | os.PathLike[str]


def explain(*paths: PathLike | Iterable[PathLike], **options: Unpack[ExplainOptions]) -> Report:
    """Find the cause of a job's failure or slowness in its logs.

    A path is a file, a folder, or `-` for standard input, and all of them are taken as one job. Flight
    Recorder dumps and RAS reports may be among them. Raises `InputError` where there is nothing to read.
    """
    options = validate(ExplainOptions, options)
    baseline = options["baseline"]
    given = [one for path in paths for one in ([path] if isinstance(path, str | os.PathLike) else path)]
    if not given:
        raise InputError("name a log file, a folder of logs, or - for standard input")
    if baseline is None:
        return ignoring(diagnose(read(given)), options["ignore"])
    if os.fspath(baseline) == "-" and "-" in given:
        raise InputError("standard input cannot be both the job's log and the baseline")
    return ignoring(diagnose(read(given, but=baseline), read([baseline])), options["ignore"])
