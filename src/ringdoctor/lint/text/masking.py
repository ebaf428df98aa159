"""Masks a launch file's line. A word is shown only for a reason, because any other may be a secret."""

import re
from collections.abc import Collection

from ringdoctor.model.secrets import without_secrets
from ringdoctor.nccl.variables import catalogue

_WORD = re.compile(r"""\$\{\w+\}|[^\s"'`=:;,&|(){}\[\]<>\\\u2018\u2019\u201c\u201d]+""")
_SYNTAX = re.compile(
    r"export|env|set|unset|declare|local|eval|exec|if|then|else|fi|for|in|do|done|cd|echo|ENV|RUN|CMD|ENTRYPOINT"
    r"|#|#SBATCH|#PBS|srun|sbatch|mpirun|mpiexec|ssh|docker|apptainer|singularity|run|bash|sh|python3?"
    r"|torchrun|accelerate|launch|deepspeed|(?:os|torch|dist|ray)\.[a-z_.]+|init_process_group"
    r"|-|-np|-[A-Za-z]|(?:--|[\u2013\u2014\u2212]-?)[a-z][a-z_-]*|[\w./-]+\.(?:py|sh)"
)
_COMMANDS = re.compile(
    r"module|ml|load|purge|unload|swap|use|spack|source|\.|conda|mamba|activate|pip3?|uv|install|git|clone|wandb|login"
    r"|mkdir|rm|cp|mv|ln|ls|cat|tee|head|tail|grep|sed|awk|cut|tr|sort|printf|sleep|wait|exit|time|ulimit|sudo|nohup"
    r"|hostname|scontrol|show|hostnames|salloc|qsub|podman|kubectl|ray|start|vllm|serve|sglang|nvidia-smi|while|elif"
    r"|case|esac|function|return|slots|#!/\w[\w/]*|vllm\.[a-z_.]+|sglang\.[a-z_.]+|--trainer\.[a-z_]+"
)
_LOADS_MODULES = re.compile(r"(?:^|[;&|])\s*(?:module +(?:load|add|unload|swap)|ml) +[\w./+ -]*$")
_REFERENCE = re.compile(r"\$|\$[A-Z_]+|\$\{\w+\}")
_NAME = re.compile(r"""[A-Za-z_][\w-]*(?:=[^\s=]|["']?:\s|["']\]\s*=)""")
_ASSIGNS = re.compile(r"""["']?\]?\s*[=:]\s*["']?=?""")
_COUNTS = re.compile(r"(?i)nccl|torch|node|task|gpu|proc|rank|port|size|slots|replicas|^-np?$|^value$")
_NUMBER = re.compile(r"\d{1,7}")
_BETWEEN_STARS = re.compile(r"(?<=\*)[=:;,&|(){}\[\]<>\\]+(?=\*)")


def masked(line: str, about: Collection[int] = ()) -> str:
    """Star all but commands, names, counts, known variables' values and the words at these offsets."""
    line = without_secrets(line)
    shown, previous, end, wanted = [], "", 0, False
    for match in _WORD.finditer(line):
        word, gap = match[0], line[end : match.start()]
        continues_a_list = wanted and gap in (",", ":") and previous not in catalogue()
        is_known_value = previous in catalogue() and bool(_ASSIGNS.fullmatch(gap))
        is_subject = any(match.start() <= at < match.end() for at in about)
        wanted = is_subject or is_known_value or continues_a_list
        is_count = _NUMBER.fullmatch(word) and _COUNTS.search(previous)
        is_plain = word in catalogue() or _REFERENCE.fullmatch(word)
        is_structure = not gap.endswith("=") and (_SYNTAX.fullmatch(word) or _NAME.match(line, match.start()))
        is_command = _COMMANDS.fullmatch(word) or _LOADS_MODULES.search(line[: match.start()][-200:])
        is_code = is_structure or (is_command and not gap.endswith("="))
        shown += [gap, word if wanted or is_count or is_plain or is_code else "*" * len(word)]
        previous, end = word, match.end()
    return _BETWEEN_STARS.sub(lambda signs: "*" * len(signs[0]), "".join(shown) + line[end:])
