"""Each TCP rail by itself, since one slow rail of several hardly shows in their sum."""

import ipaddress
from collections.abc import Iterator
from statistics import mode
from typing import NamedTuple

from msgspec.structs import replace

from ringdoctor.model.bench import Bench, Rail, Transfer
from ringdoctor.rules.perf.localise import Localisation

SLOW_RAIL = 0.5
"""A rail has fewer connections than a node, so its rate scatters more."""


class RailRates(NamedTuple):
    """The transfers on one rail, as if it were the only one."""

    found: Localisation
    slow_everywhere: bool
    """In every transfer, and not for want of CPU, it was far slower than another rail."""


def by_rail(bench: Bench) -> Iterator[RailRates]:
    """Split the transfers by rail. Each node's lowest address is on the first, and so on."""
    transfers = [transfer for transfer in bench.transfers if transfer.rails and transfer.stage != "ring"]
    usual = mode([len(transfer.rails) for transfer in transfers] or [0])
    whole = [
        (transfer, sorted(transfer.rails, key=_order))
        for transfer in transfers
        if len(transfer.rails) == usual
    ]
    for number in range(usual if usual > 1 else 0):
        own = [_only(transfer, rails[number]) for transfer, rails in whole]
        behind = all(
            not rails[number].host_bound and rails[number].rate < SLOW_RAIL * max(rail.rate for rail in rails)
            for _, rails in whole
        )
        yield RailRates(Localisation(replace(bench, transfers=own), SLOW_RAIL), behind and len(own) > 1)


def _order(rail: Rail) -> tuple[int, int]:
    address = ipaddress.ip_address(rail.address)
    return address.version, int(address)


def _only(transfer: Transfer, rail: Rail) -> Transfer:
    return replace(transfer, rate=rail.rate, host_bound=rail.host_bound, rails=[rail])
