"""What snapshots, findings and printed settings keep of values."""

import subprocess

import pytest

from ringdoctor.agent.facts import variables
from ringdoctor.model import storage
from ringdoctor.model.findings import Evidence
from ringdoctor.report.settings import render_settings
from tests.support.labs import check
from tests.support.needs import need_module
from tests.support.scenarios import plain
from tests.support.snapshots import node


def test_a_snapshot_keeps_only_the_values_that_it_needs(lab):
    plain(lab, 1)
    (conf := lab.folder / "nccl.conf").write_text("NCCL_LICENCE=hunter2\nNCCL_IB_TC=106\n")
    given = {
        "TORCH_ACCESSKEY": "hunter2",
        "FI_ANYTHING": "hunter2",
        "NCCL_DEBUG_FILE": "s3://me:a/hunter2@logs/x?token=hunter2",
        "FI_PROVIDER": "tcp",
        "NCCL_CONF_FILE": conf,
    }
    path = lab.folder / "snapshot"
    check(lab, *(f"--env={name}={value}" for name, value in given.items()), "--save", path)
    assert "hunter2" not in path.read_text()
    facts = storage.load(path).facts["node01"]
    assert [facts.env[name] for name in list(given)[:4]] == ["***", "***", "s3://logs/x", "tcp"]
    assert facts.config_files["named"].variables == {"NCCL_LICENCE": "***", "NCCL_IB_TC": "106"}


def test_a_snapshot_masks_secrets_in_a_ranks_error(lab):
    need_module("torch")
    plain(lab, 2)
    path = lab.folder / "snapshot"
    # torch imports this, so every rank fails with that message.
    (lab.folder / "typing_extensions.py").write_text("raise OSError('https://me:hunter2@x')")
    env = [f"--env=PYTHONPATH={lab.folder}", "--env=CUDA_VISIBLE_DEVICES="]
    check(lab, *env, "--save", path, collective="auto")
    errors = [rank.error or "" for attempt in storage.load(path).attempts for rank in attempt.ranks]
    assert any("://**********@" in error for error in errors), errors
    assert "hunter2" not in path.read_text()


@pytest.mark.parametrize(
    ("url", "kept"),
    [
        ("https://me:a/b@c@host/x", "https://host/x"),
        ("https://host/x?token=a#b", "https://host/x"),
        ("https://host/x?token=a@b", "https://"),
        ("https://me:a?b@host/x", "https://"),
        ("/logs/a@b?.txt", "/logs/a@b?.txt"),
    ],
)
def test_a_url_loses_its_login_and_query(url, kept):
    assert variables.recorded({"NCCL_DEBUG_FILE": url}) == {"NCCL_DEBUG_FILE": kept}


@pytest.mark.parametrize(
    "text",
    [
        "401 for https://me:a/SECRET@host/x?sig=SECRET now",
        "+ export HF_TOKEN=SECRET GH_PAT='SECRET' DB_PASS=SECRET",
        "Command ['t.py', '--api-key=SECRET'] failed: t.py --password SECRET",
        "{'access_token': 'SECRET'}",
    ],
)
def test_evidence_masks_what_is_recognisably_secret(text):
    masked = text.replace("SECRET", "******").replace("me:a/", "*****").replace("sig=", "****")
    assert Evidence(text.replace("SECRET", "hunte2")).text == masked


@pytest.mark.parametrize(
    "text", ["NCCL_IB_PKEY=3", 'token "Rnig"', "tcp://node01:29500", "KeyError: 'a'", "HF_TOKEN=$MINE"]
)
def test_other_evidence_stays(text):
    assert Evidence(text).text == text


def test_the_shell_form_spells_out_controls_and_means_the_same():
    odd = "a'\x1b[2J\x07\x9b"
    facts = {"one": node(1), "two": node(2)}
    facts["one"].hostname = odd
    text = render_settings({"one": {"NCCL_SOCKET_IFNAME": f"={odd}"}}, facts, "shell")
    assert text.replace("\n", "").isprintable()
    script = f'uname() {{ printf %s "$NAME"; }}\n{text}\nprintf %s "$NCCL_SOCKET_IFNAME"'
    assert subprocess.check_output(["/bin/sh", "-c", script], env={"NAME": odd}, text=True) == f"={odd}"
