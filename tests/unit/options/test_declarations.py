"""One declaration gives the flag, the help, the default and the validation."""

from importlib import import_module
from pathlib import Path
from typing import Annotated, TypedDict

import click
import pytest
from click.testing import CliRunner

from ringdoctor import InputError
from ringdoctor.cli.flags import flags
from ringdoctor.connectors.target import Target
from ringdoctor.options.declare import Option, between, declarations, validate
from ringdoctor.options.job import RunOptions
from ringdoctor.options.launchers import LAUNCHERS, TargetOptions
from tests.support.needs import need_module


class Example(TypedDict, total=False):
    spare_nodes: Annotated[int, Option("Nodes in reserve.", "N", default=2, check=between(0, 8))]


@click.command()
@flags(Example, "options")
def example(options):
    click.echo(validate(Example, options)["spare_nodes"])


def test_one_line_makes_a_whole_option():
    def call(*args):
        return CliRunner().invoke(example, args)

    assert "--spare-nodes N  Nodes in reserve. Default: 2." in call("--help").output
    assert (call().output, call("--spare-nodes", "0").output) == ("2\n", "0\n")
    assert str(call("--spare-nodes", "9").exception) == "--spare-nodes must be from 0 to 8, not 9"
    assert validate(Example, {"spare_nodes": None}) == {"spare_nodes": 2}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"require_rdma": "no"}, "require_rdma must be True or False, not 'no'"),
        ({"force": "false"}, "force must be True or False"),
        ({"nodes": True}, "nodes must be a whole number"),
        ({"nodes": 2.5}, "nodes must be a whole number"),
        ({"hosts": ["a", 5]}, "hosts must be text or a list of strings"),
        ({"hosts": b"a"}, "hosts must be text or a list of strings"),
        ({"env": {5: "a"}}, "not the name of a variable"),
        ({"collective": "mpi"}, "one of auto, nccl, torch, none, not 'mpi'"),
        ({"store": b"redis://:hunter2@broker"}, "store must be text or a path, not of type bytes$"),
        ({"tiemout": 5}, "Did you mean timeout"),
    ],
)
def test_a_wrong_value_is_refused_by_name(options, message):
    with pytest.raises(InputError, match=message):
        validate(RunOptions, options)


def test_values_are_taken_as_people_give_them():
    given = {"time": 30, "jobid": 7, "force": 1, "timeout": 5, "python": Path("/bin/python"), "via": ("env",)}
    options = validate(RunOptions, {**given, "ignore": iter(["host, env"])})
    assert {name: options[name] for name in given} == given
    assert options["ignore"] == ("host", "env")
    assert validate(RunOptions, options) == options


@pytest.mark.parametrize("name", LAUNCHERS)
def test_a_launcher_has_a_connector_and_its_options_are_a_targets(name):
    launcher = LAUNCHERS[name]
    if launcher.extra:
        need_module(launcher.extra)
    assert callable(import_module(launcher.connector).connect)
    assert declarations(launcher.options).keys() <= declarations(TargetOptions).keys()


@pytest.mark.parametrize(
    ("options", "launcher"),
    [
        ({"hosts": "a", "queue_timeout": 5, "slurm": False, "ray": False}, "ssh"),
        ({"hostfile": "hosts", "via": "env"}, "via"),
        ({"hosts": "a", "partition": "gpu"}, "slurm"),
        ({"ray": True}, "ray"),
        ({"namespace": "team"}, "kubernetes"),
    ],
)
def test_options_choose_their_launcher(options, launcher):
    assert Target.of(options).launcher() == launcher
