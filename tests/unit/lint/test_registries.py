"""A format or a rule that is added in one place is found, and is complete."""

import subprocess
import sys

import pytest

from ringdoctor.lint import registry
from ringdoctor.lint.facts import Facts, Loss, LostBy, Setting
from ringdoctor.lint.rules import losses
from ringdoctor.lint.rules.base import all_rules
from ringdoctor.lint.text.placed import Text
from ringdoctor.lint.text.source import Source

WITHOUT_VARIABLES = ("hostfile", "accelerate")
SAMPLES = {
    "python": ("train.py", 'import os\nos.environ["NCCL_DEBUG"] = "INFO"\n'),
    "yaml": ("pod.yaml", "env:\n  NCCL_DEBUG: INFO\n"),
    "shell": ("job.sh", "export NCCL_DEBUG=INFO\n"),
    "dockerfile": ("Dockerfile", "FROM base\nENV NCCL_DEBUG=INFO\n"),
    "conf": ("nccl.conf", "NCCL_DEBUG=INFO\n"),
    "dotenv": (".env", "NCCL_DEBUG=INFO\n"),
}


@pytest.mark.parametrize(
    "format", [format.name for format in registry.FORMATS if format.name not in WITHOUT_VARIABLES]
)
def test_every_format_is_recognised_and_read(format):
    name, content = SAMPLES[format]
    assert registry.format_of(name, content) == format
    facts = Facts()
    registry.read(format, Source(name, content.encode()).text, facts)
    assert [(setting.name.s, setting.value.s) for setting in facts.settings] == [("NCCL_DEBUG", "INFO")]


def test_a_parser_is_loaded_only_for_a_file_that_needs_it():
    program = (
        "import sys\n"
        "from ringdoctor.lint.judge import Source, Versions, judge\n"
        "assert judge(Source('.env', b'NCCL_TIMEOUT=5'), Versions())\n"
        "print(sorted({'tree_sitter', 'yaml'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def test_every_rule_says_what_it_reports():
    assert all_rules()
    assert [rule.__name__ for rule in all_rules() if not rule.__doc__] == []


@pytest.mark.parametrize("cause", LostBy)
def test_every_way_to_lose_a_variable_has_a_reason_and_a_fix(cause):
    setting = Setting(Text.made("NCCL_IB_HCA", 0), Text.made("mlx5", 12))
    (remark,) = losses.report(Loss(setting, 20, cause, "docker"))
    assert remark.problem.summary.startswith("NCCL_IB_HCA does not reach the ranks: ")
    assert remark.problem.fix
