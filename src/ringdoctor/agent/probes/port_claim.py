"""Marks a port as held by a check, so that another check does not take it for a job's.

The mark is a name in the abstract socket namespace. Like a port, it belongs to one network namespace and ends
with its process. Nothing listens on it.
"""

from __future__ import annotations

import contextlib
import errno
import socket


class ClaimedError(OSError):
    """Says that another check has claimed the port."""


def claim(port: int) -> contextlib.ExitStack:
    """Make it before binding the port, and close it after the port. Some sandboxes allow no mark."""
    mark = contextlib.ExitStack()
    try:
        mark.enter_context(socket.socket(socket.AF_UNIX)).bind(f"\0ringdoctor-port-{port}")
    except OSError as error:
        mark.close()
        if error.errno == errno.EADDRINUSE:
            raise ClaimedError(error.errno, error.strerror) from None
    return mark
