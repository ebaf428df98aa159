"""Changes to this process's environment that last for a block, even where blocks overlap in threads."""

import contextlib
import os
import threading
from collections.abc import Iterator, Mapping

from ringdoctor.agent.collectives.rank import apply

Changes = Mapping[str, str | None]

_lock = threading.Lock()
_active: dict[object, Changes] = {}
_original: dict[str, str] = {}


def unchanged() -> dict[str, str]:
    """The environment without the changes of any open block."""
    with _lock:
        return _underneath()


def changed(environ: Mapping[str, str], changes: Changes) -> dict[str, str]:
    return {name: value for name, value in {**environ, **changes}.items() if value is not None}


@contextlib.contextmanager
def applied(changes: Changes) -> Iterator[None]:
    key = object()
    with _lock:
        if not _active:
            _original.clear()
            _original.update(os.environ)
        _active[key] = changes
    try:
        apply(changes)
        yield
    finally:
        with _lock:
            wanted = _underneath() if len(_active) > 1 else dict(_original)
            del _active[key]
            for others in _active.values():
                wanted = changed(wanted, others)
            names = {*os.environ, *wanted}
            apply({name: wanted.get(name) for name in names if os.environ.get(name) != wanted.get(name)})


def _underneath() -> dict[str, str]:
    return changed(os.environ, {name: _original.get(name) for own in _active.values() for name in own})
