"""Open the channel to a target's nodes, with the connector that its launcher has registered."""

import importlib.util
from collections.abc import Callable

from ringdoctor.connectors.channel import Channel
from ringdoctor.connectors.target import Target
from ringdoctor.model.errors import InputError
from ringdoctor.options.launchers import LAUNCHERS


def connect(target: Target, timeout: float, progress: Callable[[str], None] | None = None) -> Channel:
    """Start an agent on each of the target's nodes."""
    if target.channel is not None:
        return target.channel
    if target.among_peers:
        raise InputError("this call cannot use peers or store")
    launcher = LAUNCHERS[target.launcher()]
    if launcher.extra and importlib.util.find_spec(launcher.extra) is None:
        raise InputError(
            f"{launcher.extra.title()} is not installed here: pip install 'ringdoctor[{launcher.extra}]'"
        )
    connector = importlib.import_module(launcher.connector)
    channel: Channel = connector.connect(target, timeout, progress or (lambda step: None))
    return channel
