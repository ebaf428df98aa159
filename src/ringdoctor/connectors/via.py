"""The named hosts, through a command of the user's in place of ssh."""

from collections.abc import Callable

from ringdoctor.connectors import tools
from ringdoctor.connectors.channel import Channel
from ringdoctor.connectors.command import CommandChannel
from ringdoctor.connectors.target import Target
from ringdoctor.model.errors import InputError


def connect(target: Target, timeout: float, progress: Callable[[str], None]) -> Channel:
    names = target.host_names()
    if not names:
        raise InputError("--via needs --hosts or --hostfile, to say what {host} stands for")
    words = tools.words_of(target.options["via"] or (), "--via")
    if not words:
        raise InputError("--via is empty")
    if len(names) > 1 and not any("{host}" in word for word in words):
        raise InputError("--via must contain {host}, or every host would be the same place")
    prefixes = {
        name: [word.replace("{host}", name) for word in words] for name in target.without_excluded(names)
    }
    return CommandChannel("via", prefixes, target.startup(), timeout)
