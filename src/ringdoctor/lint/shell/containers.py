"""What `docker run` and its kind give to a container."""

import re
from itertools import pairwise

from ringdoctor.lint.facts import Container
from ringdoctor.lint.text.placed import Text

ENGINES = ("docker", "nvidia-docker", "podman", "nerdctl")


def from_options(at: int, options: list[Text]) -> Container | None:
    """Return the container that these words of `docker run` ask for, if it has GPUs and all can be seen."""
    hidden = any(word.opaque and not before.s.startswith("-") for before, word in pairwise(options[:-1]))
    before_image = options[-2].s if len(options) > 1 else ""
    if hidden or not options or options[0].s != "run" or re.match(r"[\ue000-\ue00a]$", before_image[:2]):
        return None
    line = " ".join(word.s for word in options)
    if re.search(r"(?:^| )(?:--rm|-[dit]+|--\S+=\S*) [\ue000-\ue00a]\S* \S", line):
        return None  # after a flag, an unknown word is more options
    if not re.search(r"--gpus|nvidia\b(?!/)|/dev/kfd", line):
        return None
    gpus = re.search(r"--gpus[ =]\"?(?:(\d{1,4})(?!\S)|device=([\d,]+))", line)
    privileged = "--privileged" in line
    return Container(
        "docker",
        at,
        gpus=(int(gpus[1]) if gpus[1] else gpus[2].count(",") + 1) if gpus else None,
        shared_memory=bool(re.search(r"--shm-size|--ipc|/dev/shm|/dev:", line)),
        rdma=privileged or bool(re.search(r"infiniband|uverbs|/dev:|rdma", line)),
        locks_memory=privileged or bool(re.search(r"memlock|IPC_LOCK|cap-add[ =]ALL", line)),
        bridged=not re.search(r"--net(?:work)?[ =](?!bridge)|--pod", line),
    )
