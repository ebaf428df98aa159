"""Which launcher `--exclude` leads to, and which nodes it leaves."""

import pytest

from ringdoctor.connectors.target import Target
from ringdoctor.model.errors import InputError


@pytest.mark.parametrize(
    ("options", "has_slurm", "launcher"),
    [
        ({"hosts": "a,b"}, False, "ssh"),
        ({"hosts": "a,b"}, True, "slurm"),
        ({"hosts": "a,b", "via": "ssh {host}"}, True, "via"),
        ({"ray": "auto"}, True, "ray"),
        ({"kubernetes": "app=x"}, True, "kubernetes"),
        ({"nodes": 2}, False, "slurm"),
    ],
)
def test_the_launcher(options, has_slurm, launcher, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    if has_slurm:
        (tmp_path / "srun").touch(0o755)
    assert Target.of({**options, "exclude": "b"}).launcher() == launcher


@pytest.mark.parametrize("exclude", ["n[1,3]", ["n1", "me@n3"]])
def test_the_nodes_that_stay(exclude, caplog):
    assert Target.of({"exclude": exclude}).without_excluded(["n1", "n2", "me@n3"]) == ["n2"]
    assert not caplog.text


def test_a_list_that_names_no_node_or_all_is_pointed_out(caplog):
    assert Target.of({"exclude": "m1"}).without_excluded(["n1"]) == ["n1"]
    assert "--exclude names none of n1" in caplog.text
    with pytest.raises(InputError, match="leaves no node"):
        Target.of({"exclude": "n1"}).without_excluded(["n1"])
