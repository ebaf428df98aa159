"""Find mistakes in launch files without running them."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ringdoctor.causes import catalogue
from ringdoctor.lint import files
from ringdoctor.lint.judge import Result, judge
from ringdoctor.lint.limits import Refused
from ringdoctor.lint.rewrites import left_out, patch, preview, proven
from ringdoctor.lint.text.source import Source
from ringdoctor.model.errors import InputError
from ringdoctor.model.findings import Claim, NotChecked, Report, judged
from ringdoctor.model.names import count
from ringdoctor.nccl.version import Version, parse
from ringdoctor.options.declare import Unpack, validate
from ringdoctor.options.files import LintOptions
from ringdoctor.rules.env.problem import Versions

PathLike = str | os.PathLike[str]


@dataclass
class Outcome:
    """Holds lint's report, and each fixable file with its new bytes."""

    report: Report
    rewrites: list[tuple[Source, bytes]] = field(default_factory=list)
    fixable: int = 0

    def diff(self) -> bytes:
        """The rewrites as a patch."""
        lines = (line for source, data in self.rewrites for line in patch(source, data))
        return "".join(lines).encode(errors="surrogateescape")

    def left_out(self) -> list[str]:
        """Each FILE:LINE that `diff` does not rewrite, because it holds a secret or a terminal control."""
        return [f"{source.name}:{line}" for source, data in self.rewrites for line in left_out(source, data)]

    def preview(self) -> str:
        """The rewrites with values masked, to read and not to apply."""
        return "".join(line for source, data in self.rewrites for line in preview(source, data))


def lint(*paths: PathLike, **options: Unpack[LintOptions]) -> Report:
    """Find mistakes in launch files without running them.

    A path is a file, a folder, or `-` for standard input. Raises `InputError` for a named file that cannot
    be read.
    """
    return examine(paths, **options).report


def examine(paths: Iterable[PathLike], **options: Unpack[LintOptions]) -> Outcome:
    """Lint the files, and return the report together with the safe rewrites."""
    options = validate(LintOptions, options)
    fix, search = options["fix"], options["search"]
    newest = Versions()
    versions = Versions(
        _version("NCCL", options["nccl_version"], newest.nccl),
        _version("PyTorch", options["torch_version"], newest.torch),
    )
    unwanted = set(options["ignore"])

    def results_of(source: Source) -> list[Result]:
        results = proven(source, judge(source, versions), versions)
        return [r for r in results if not unwanted & {r.finding.id, r.finding.id.partition(".")[0]}]

    outcome = Outcome(report := Report())
    checked = 0
    for path, named in _candidates(paths, report.not_checked, search):
        try:
            source = files.load(path)
            if not named and not files.is_relevant(source):
                continue
            results = results_of(source)
        except Refused as refusal:
            if named:
                raise InputError(f"{path} {refusal}.") from None
            report.not_checked.append(NotChecked(path, f"it {refusal}"))
            continue
        checked += 1
        if edits := [edit for result in results for edit in result.edits]:
            outcome.rewrites.append((source, data := source.edited(edits)))
            outcome.fixable += sum(bool(result.edits) for result in results)
            results = results_of(Source(source.name, data)) if fix else results
        report.findings += [result.finding for result in results]
    report.claims = [Claim("the launch files", None if checked else "No launch file was found.")]
    judged(report)
    report.findings = catalogue.root_cause_first(report.findings)
    report.details.append(f"Checked {count(checked, 'launch file')}.")
    _conclude(outcome, fix)
    return outcome


def _conclude(outcome: Outcome, fix: bool) -> None:
    """Write the rewrites. Files change only now, when none can be refused any more."""
    for source, data in outcome.rewrites if fix else ():
        files.replace(source, data)
    if outcome.fixable:
        found = count(outcome.fixable, "finding")
        outcome.report.details.append(
            f"Fixed {found}." if fix else f"--fix can mend {found}; --diff shows how."
        )


def _version(product: str, text: str | None, newest: Version) -> Version:
    if text is None:
        return newest
    if not re.fullmatch(r"v?[12]\.\d{1,3}(?:\.\d{1,3})?(?:[-+.a-z][\w.+-]*)?", text):
        raise InputError(
            f"{text!r} is not a version of {product}. Write it like {'.'.join(map(str, newest))}."
        )
    return parse(text.removeprefix("v"))


def _candidates(
    paths: Iterable[PathLike], skipped: list[NotChecked], search: bool
) -> Iterator[tuple[str, bool]]:
    """Each file once, with whether the user named it."""
    seen = set()
    for given in (os.fspath(path) for path in paths):
        unreadable: list[OSError] = []
        folder = given != files.STDIN and os.path.isdir(given)
        for path in files.walk(given, unreadable) if folder else [given]:
            if search and not folder and not files.may_launch(path):
                continue
            if (real := os.path.realpath(path)) not in seen:
                seen.add(real)
                yield path, not (folder or search)
        skipped += [
            NotChecked(error.filename, f"it cannot be read: {error.strerror}") for error in unreadable
        ]
