"""The flags that `check`, `env`, `run` and `bench` share."""

import functools
from typing import Any

from ringdoctor.cli.flags import Callback, flags
from ringdoctor.options.check import ClusterOptions


def target_options(function: Callback) -> Callback:
    """Add the shared flags, and hand them to the command as `target` and `request`."""

    @flags(ClusterOptions, "cluster")
    @functools.wraps(function)
    def wrapper(cluster: dict[str, Any], **values: Any) -> Any:
        from ringdoctor.api.check import split_options  # slow to import, and --help does not need it
        from ringdoctor.cli.peers import dispatch

        return dispatch(function, *split_options(**cluster), values)

    return wrapper
