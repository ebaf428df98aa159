"""The library's calls: their types, their docstrings, and the keywords that all of them share."""

import inspect
import re
import subprocess
import sys

import pytest

import ringdoctor
from ringdoctor.api.lint import lint
from tests.support.needs import ROOT, need_module

RIGHT = """\
import ringdoctor
report: ringdoctor.Report = ringdoctor.check("a", timeout=5, ignore=["host"], env={"A": "b"}, qos=None)
outcome: ringdoctor.Outcome = ringdoctor.run(["train.py"], hosts=["a"], nproc_per_node=2)
missing: list[ringdoctor.NotChecked] = ringdoctor.lint("job.sh", fix=True).not_checked
"""
WRONG = {
    'ringdoctor.check("a", tiemout=5)': "call-arg",
    "ringdoctor.chekc": "attr-defined",
    'ringdoctor.check("a", require_rdma="no")': "arg-type",
    'ringdoctor.bench("a", for_job=True)': "call-arg",
    'ringdoctor.lint("job.sh", fxi=True)': "call-arg",
    'ringdoctor.join(run_id="a", world_size=2, hosts="a")': "call-arg",
}


def test_mypy_catches_misspelt_keywords_and_functions(tmp_path):
    need_module("mypy")
    (tmp_path / "user.py").write_text(RIGHT + "\n".join(WRONG))
    # From the root it shares the project's cache, and so takes seconds.
    command = [sys.executable, "-m", "mypy", tmp_path / "user.py"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    errors = re.findall(r"user\.py:(\d+): error: .*\[([\w-]+)\]$", done.stdout, re.MULTILINE)
    expected = list(enumerate(WRONG.values(), RIGHT.count("\n") + 1))
    assert [(int(line), code) for line, code in errors] == expected, done.stdout + done.stderr


@pytest.mark.parametrize("name", ringdoctor.__all__)
def test_a_public_name_has_a_docstring_and_typed_keywords(name):
    thing = lint if name == "lint" else getattr(ringdoctor, name)
    assert thing.__doc__
    if inspect.isfunction(thing):
        rest = [one for one in inspect.signature(thing).parameters.values() if one.kind is one.VAR_KEYWORD]
        assert "ignore" in rest[0].annotation.__args__[0].__annotations__


@pytest.mark.parametrize("name", ["for_job", "gpus_for_job", "patience", "channel", "placed", "ahead_of_job"])
def test_internal_fields_are_no_keywords(name, tmp_path):
    def join(**options):
        with ringdoctor.join(tmp_path, run_id="run", world_size=1, **options):
            pass

    for call in (ringdoctor.check, ringdoctor.bench, join, lambda **rest: ringdoctor.run(["a.py"], **rest)):
        with pytest.raises(ringdoctor.InputError, match=f"no option called '{name}'"):
            call(**{name: 1})


def ids(report):
    return {finding.id for finding in report.findings}


def test_lint_is_a_call_and_still_a_package(tmp_path):
    import ringdoctor.lint.files as files

    (tmp_path / "job.sh").write_text("export NCCL_SOCKET_IFNAM=eth0\ntorchrun train.py\n")
    found = ids(ringdoctor.lint(tmp_path))
    assert found
    assert found == ids(lint(tmp_path))
    assert not ids(ringdoctor.lint(tmp_path, ignore=found))
    assert ringdoctor.lint.files is files


def test_explain_takes_ignore(tmp_path):
    (tmp_path / "log").write_text("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n")
    assert "gpu.out-of-memory" in ids(ringdoctor.explain(tmp_path))
    assert "gpu.out-of-memory" not in ids(ringdoctor.explain(tmp_path, ignore="gpu"))


def test_check_and_load_report_take_ignore(lab, tmp_path):
    lab.wire(lab.add_hosts(2))
    options = {"via": lab.via, "collective": "none", "env": {"NCCL_SOCKET_IFNAME": "absent0"}}
    report = ringdoctor.check("node[01-02]", **options, save=tmp_path / "saved", ignore="socket,env")
    found = ids(ringdoctor.load_report(tmp_path / "saved"))
    hidden = {name for name in found if name.startswith(("socket.", "env."))}
    assert hidden
    assert ids(report) == found - hidden
    assert ids(ringdoctor.load_report(tmp_path / "saved", ignore=hidden)) == found - hidden
