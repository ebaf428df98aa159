"""Rewrites that are proven on the file itself, and the patch that shows them."""

from collections.abc import Iterator

from ringdoctor.lint.judge import Result, judge
from ringdoctor.lint.limits import Refused
from ringdoctor.lint.text.masking import masked
from ringdoctor.lint.text.source import Source
from ringdoctor.model.secrets import without_secrets
from ringdoctor.model.text import octal, printable, printable_output
from ringdoctor.rules.env.problem import Versions


def proven(source: Source, results: list[Result], versions: Versions) -> list[Result]:
    """Without the edits that fail to mend their finding, or that bring a new one.

    A quote or a backslash means something else inside another language's string, such as `python -c "..."`.
    """
    if not any(set(edit.new) & set('"\\') for result in results for edit in result.edits):
        return results
    for _ in range(2):
        failed = _failed_lines(source, results, versions)
        if not failed:
            return results
        results = [r._replace(edits=()) if _lines(r) & failed else r for r in results]
    return [result._replace(edits=()) for result in results]


def _lines(result: Result) -> set[int | None]:
    return {evidence.line for evidence in result.finding.evidence}


def _place(result: Result) -> tuple[int | None, str]:
    return result.finding.evidence[0].line, result.finding.id


def _failed_lines(source: Source, results: list[Result], versions: Versions) -> set[int | None]:
    data = source.edited(edit for result in results for edit in result.edits)
    try:
        after = judge(Source(source.name, data), versions)
    except Refused:
        return {None}
    known = set(map(_place, results))
    mended = {(_place(result), result.finding.summary) for result in results if result.edits}
    return {
        result.finding.evidence[0].line
        for result in after
        if (_place(result), result.finding.summary) in mended
        or (_place(result) not in known and result.finding.id != "env.costly")
    }


def patch(source: Source, data: bytes) -> Iterator[str]:
    """Yield a patch that quotes as little as `git apply` allows, and no line that is unfit to print."""
    old = source.saved_lines()
    pairs = zip(old, Source(source.name, data).saved_lines(), strict=True)
    new = [after if _fit_to_print(before) else before for before, after in pairs]
    lines = _unified(source.name, old, new, context=1)
    if not all(map(_fit_to_print, lines[2:])):
        lines = _unified(source.name, old, new, context=0)
    yield from lines


def left_out(source: Source, data: bytes) -> list[int]:
    """The numbers of the lines whose rewrite `patch` lacks."""
    pairs = enumerate(zip(source.saved_lines(), Source(source.name, data).saved_lines(), strict=True), 1)
    return [number for number, (before, after) in pairs if before != after and not _fit_to_print(before)]


def preview(source: Source, data: bytes) -> Iterator[str]:
    """Every rewrite for a person to read, masked as a finding's lines are."""
    lines = _unified(source.name, source.saved_lines(), Source(source.name, data).saved_lines(), context=1)
    yield from map(printable, lines[:2])
    for line in lines[2:]:
        yield line if line[0] in "@\\" else line[0] + masked(printable(line[1:]))


def _fit_to_print(line: str) -> bool:
    data = line.encode(errors="surrogateescape")
    return "\x1b" not in line and printable_output(data) == data and without_secrets(line) == line


def _unified(name: str, old: list[str], new: list[str], context: int) -> list[str]:
    import difflib  # slow to import, and only --diff needs it

    if not name.isprintable():
        name = f'"{octal(name)}"'
    elif " " in name:
        name += "\t"  # patch ends a name at a space, unless a tab follows
    lines = []
    for line in difflib.unified_diff(old, new, name, name, n=context):
        lines += [line] if line.endswith("\n") else [f"{line}\n", "\\ No newline at end of file\n"]
    return lines
