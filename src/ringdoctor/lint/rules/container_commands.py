"""Commands that start a job's container without its GPUs, or with options that the engine never sees."""

import re
from collections.abc import Iterator
from functools import partial

from ringdoctor.lint.launchers import TOOLS
from ringdoctor.lint.rules.base import LaunchFile, Remark, Subject, remark, rule
from ringdoctor.lint.text.placed import Text

_GIVES_GPUS = re.compile(
    r"(?i)--nv|--rocm|_NV\b|_ROCM\b|rocm|amd|lumi|--gpus|--runtime|--device|--privileged"
)
_OF_THE_ENGINE = re.compile(r"--(?:gpus|shm-size|ipc|ulimit|privileged|runtime|rm|nv|bind)(?:=.*)?")
_FLAGS = re.compile(r"-[ditPeC]+|--(?:rm|privileged|init|detach|nv|rocm|cleanenv|no-home|\S+=.*)", re.DOTALL)
_remark = partial(remark, "launch.container", "note")


def _runs(file: LaunchFile) -> Iterator[list[Text]]:
    """Yield the words of each command that starts a container, from the engine's name on."""
    for command in file.facts.commands:
        for at, word in enumerate(command.words[:-2]):
            verb = command.words[at + 1].s
            is_engine = (word.s, verb) == ("docker", "run") or (
                word.s in ("singularity", "apptainer") and verb in ("exec", "run")
            )
            if is_engine and command.words[0].s != "echo":
                yield command.words[at:]


def _image(words: list[Text]) -> int | None:
    """Return the index of the image, if all the options before it can be seen."""
    at = 2
    while at < len(words) and words[at].s.startswith("-"):
        takes_none = _FLAGS.fullmatch(words[at].s) and (words[at].s, words[0].s) != ("-e", "docker")
        at += 1 if takes_none or words[min(at + 1, len(words) - 1)].s.startswith("-") else 2
    is_an_image = at < len(words) and not words[at].opaque
    return at if is_an_image else None


@rule(Subject.ALLOCATION)
def container_without_gpus(file: LaunchFile) -> Iterator[Remark]:
    """Note Python in a container that is given no GPU, in a job that has some or under a launcher."""
    has_gpus = any(job.gpu_requests for job in file.facts.allocations)
    if _GIVES_GPUS.search(re.sub(r"(?m)^#SBATCH.*", "", file.source.content)) or file.facts.sources_unseen:
        return
    for words in _runs(file):
        image = _image(words)
        program = words[image + 1].s if image and image + 1 < len(words) else ""
        runs_a_script = program.startswith("python") and all(word.s != "-c" for word in words)
        if program in TOOLS or (has_gpus and runs_a_script):
            option = "--gpus all" if words[0].s == "docker" else "--nv"
            summary = f"Without {option} the container has no GPU, unless the site's configuration adds it."
            yield _remark(summary, f"Add {option} before the image.", words[0])


@rule(Subject.OPTIONS)
def option_behind_the_image(file: LaunchFile) -> Iterator[Remark]:
    """Note an engine's option right after the image, where the container's program gets it."""
    for words in _runs(file):
        image = _image(words)
        for word in words[image + 1 : image + 2] if image else ():
            if _OF_THE_ENGINE.fullmatch(word.s):
                summary = f"This stands behind the image, so {words[0].s} does not take it for its own."
                yield _remark(summary, "Move it before the image.", word)


@rule(Subject.OPTIONS)
def glued_options(file: LaunchFile) -> Iterator[Remark]:
    """Note an engine's flag that no space parts from the next option."""
    for word in (word for words in _runs(file) for word in words):
        if re.match(r"--(?:rm|privileged|init|nv|rocm|cleanenv)--[a-z]", word.s):
            yield _remark("No space stands before the next option.", "Put a space between them.", word)


@rule(Subject.ALLOCATION)
def terminal_in_a_batch_job(file: LaunchFile) -> Iterator[Remark]:
    """Note `docker run -it` in a batch job, which has no terminal."""
    for words in _runs(file) if file.facts.allocations and file.format == "shell" else ():
        flags = {word.s: word for word in words[: _image(words) or 0]}
        if (word := flags.get("-it") or flags.get("-ti")) and "-d" not in flags:
            yield _remark("A batch job has no terminal, so docker refuses this.", "Remove it.", word)
