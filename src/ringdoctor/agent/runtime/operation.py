"""How an operation is declared, and how a request's name finds its declaration.

Each subpackage declares its operations in its own `operations.py`. Those files import nothing but this one,
so that an agent compiles the code of an operation only when it is asked for it.
"""

from __future__ import annotations

import functools
import importlib
from typing import Any, Callable, Generic, Literal, Mapping, TypedDict, TypeVar, get_args

SUBPACKAGES = ("facts", "gpu", "collectives", "probes", "job", "stress")
"""Those that have an `operations.py`, in the order of the search."""

Arguments = TypeVar("Arguments", bound=Mapping[str, object])
Result = TypeVar("Result")

ArgumentKind = Literal[
    "buffer size",
    "collectives",
    "each rank's arguments",
    "host",
    "host and port",
    "hosts",
    "addresses",
    "library",
    "nccl id",
    "numbers",
    "probe targets",
    "rank count",
    "rdma ends",
    "settings",
    "step arguments",
    "step name",
    "targets",
    "token",
    "words",
]
"""What `connectors/peers/guard.py` knows how to check."""


class NoArguments(TypedDict):
    """Stands for the arguments of an operation that takes none."""


class SafeForPeers:
    """Lets a member of a group serve an operation, although a stranger may have asked for it.

    `kinds` give the kind of each argument that is not a number, and the member's guard checks it. An
    operation that belongs in a child is served only as a step of the operation `within`.
    """

    def __init__(self, within: Operation[Any, Any] | None = None, **kinds: ArgumentKind) -> None:
        self.within, self.kinds = within, kinds


class Operation(Generic[Arguments, Result]):
    """Declares something that an agent can be asked to do, as `Operation[Arguments, Result](name, ...)`.

    Requests carry `name`. `served_by` is `subpackage.module:function`, and the agent calls that function with
    itself and the arguments. Members of a group refuse the operation unless it has `peers`. A `verbatim`
    result keeps bytes that are not UTF-8, because its paths go back to the node.
    """

    def __init__(
        self, name: str, served_by: str, *, peers: SafeForPeers | None = None, verbatim: bool = False
    ) -> None:
        self.name, self.served_by, self.peers, self.verbatim = name, served_by, peers, verbatim

    @property
    def argument_type(self) -> Any:
        return get_args(vars(self)["__orig_class__"])[0]

    @property
    def result_type(self) -> Any:
        return get_args(vars(self)["__orig_class__"])[1]

    def load(self) -> Callable[..., Result]:
        """Imports the function that serves the operation."""
        module, _, name = self.served_by.partition(":")
        function: Callable[..., Result] = getattr(importlib.import_module(f"..{module}", __package__), name)
        return function


@functools.lru_cache(maxsize=None)
def declared_in(subpackage: str) -> list[Operation[Any, Any]]:
    module = importlib.import_module(f"..{subpackage}.operations", __package__)
    return [value for value in vars(module).values() if isinstance(value, Operation)]


def find(name: object) -> Operation[Any, Any] | None:
    """Returns the operation of this name. No module is ever imported by a name from a request."""
    operations = (operation for subpackage in SUBPACKAGES for operation in declared_in(subpackage))
    return next((operation for operation in operations if operation.name == name), None)
