"""One node's agent: it takes requests, runs operations, and owns whatever they leave open.

A request is `{"id": 1, "op": "listener.start", "args": {...}}`. Its answer has the same id and a `result`
or an `error`. An operation may also emit messages with an `event` key at any time.
"""

from __future__ import annotations

import contextlib
import os
import threading
from typing import Any, Callable, Mapping, Protocol, TypeVar

from .operation import find
from .wire import Message


class Resource(Protocol):
    """Stays open between operations, until the agent closes it."""

    def close(self) -> None: ...


Held = TypeVar("Held", bound=Resource)


class Agent:
    """Answers the requests for one node, and closes what their operations leave open."""

    def __init__(self, emit: Callable[[Message], None], environ: Mapping[str, str] | None = None) -> None:
        """`emit` is called from several threads. `environ` is the job's, by default this process's."""
        self.emit = emit
        self.environ = dict(os.environ if environ is None else environ)
        self._held: dict[str, Any] = {}
        self._lock = threading.Lock()
        self._closed = False

    def submit(self, request: Message) -> None:
        """Answer in the background, so that a slow operation holds up no other."""
        threading.Thread(target=self.answer, args=(request,), daemon=True).start()

    def answer(self, request: Message) -> None:
        try:
            declared = find(request["op"])
            if declared is None:
                raise LookupError(f"{request['op']} is not an operation")
            reply = {"result": declared.load()(self, **request.get("args", {}))}
        except Exception as error:
            reply = {"error": describe(error)}
        self.emit({"id": request.get("id"), **reply})

    def may_probe(self, address: str) -> bool:
        """An agent that the user started trusts its controller. A member of a group does not."""
        return True

    def hold(self, name: str, resource: Held) -> Held:
        """Keep a resource until `release(name)` or the agent's end, whichever is first."""
        with self._lock:
            closed, previous = self._closed, self._held.pop(name, None)
            if not closed:
                self._held[name] = resource
        if previous is not None:
            previous.close()
        if closed:
            resource.close()
            raise RuntimeError("the agent is shutting down")
        return resource

    def held(self, name: str) -> Any:
        return self._held[name]

    def rename(self, name: str, new_name: str) -> Any:
        """Hold a resource under another name, in place of the one that has it."""
        with self._lock:
            resource = self._held.pop(name)
        return self.hold(new_name, resource)

    @property
    def busy(self) -> bool:
        return bool(self._held)

    def release(self, name: str) -> None:
        with self._lock:
            resource = self._held.pop(name, None)
        if resource is not None:
            resource.close()

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for name in reversed(list(self._held)):
            with contextlib.suppress(Exception):  # one failure must not leave the rest running
                self.release(name)


def describe(error: BaseException) -> str:
    plain = type(error) is RuntimeError or isinstance(error, OSError)
    return (str(error) if plain else f"{type(error).__name__}: {error}")[:4000]
