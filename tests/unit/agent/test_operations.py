"""Each operation is declared once, fits the function that serves it, and is closed to peers by default."""

from pathlib import Path
from typing import Any, get_type_hints

import pytest
from msgspec.inspect import type_info

from ringdoctor import agent
from ringdoctor.agent.runtime.core import Agent
from ringdoctor.agent.runtime.operation import SUBPACKAGES, declared_in, find
from ringdoctor.connectors.peers.guard import Guard, Refused

OPERATIONS = [operation for subpackage in SUBPACKAGES for operation in declared_in(subpackage)]


def test_every_declaration_is_found_by_its_name():
    assert {path.parent.name for path in Path(agent.__file__).parent.glob("*/operations.py")} == {
        *SUBPACKAGES
    }
    assert [find(operation.name) for operation in OPERATIONS] == OPERATIONS


@pytest.mark.parametrize("operation", OPERATIONS, ids=lambda operation: operation.name)
def test_a_function_takes_and_returns_what_is_declared(operation):
    taken, declared = get_type_hints(operation.load()), get_type_hints(operation.argument_type)
    assert type_info(taken.pop("return")) == type_info(operation.result_type)
    assert taken.pop("agent") is Agent
    assert taken.keys() == declared.keys()
    for name in (name for name in declared if declared[name] is not Any):
        assert type_info(taken[name]) == type_info(declared[name]), name
    if operation.peers:
        assert operation.peers.kinds.keys() <= declared.keys()


def test_peers_get_nothing_that_touches_a_job_or_loads_their_library():
    closed = [operation for operation in OPERATIONS if operation.peers is None]
    assert set(declared_in("job")) <= set(closed)
    assert {"plugins.load", "libnccl.version", "verbs.devices"} <= {operation.name for operation in closed}
    for operation in closed:
        with pytest.raises(Refused, match="is not served"):
            Guard((), {}).require_safe(operation.name, {})


def test_an_undeclared_function_is_not_served():
    replies = []
    Agent(replies.append).answer({"id": 1, "op": "listener.bind"})
    assert replies == [{"id": 1, "error": "LookupError: listener.bind is not an operation"}]
