"""A node's network counters at one moment, and their rise between two."""

from ringdoctor.model.record import Record


class Counters(Record):
    """Holds counters under the kernel's names. One that is absent could not be read, and is not 0."""

    time: float
    """Seconds on the node's own monotonic clock."""
    tcp: dict[str, int] = {}
    """Of the whole network namespace: `OutSegs`, `RetransSegs` and `InErrs`."""
    interfaces: dict[str, dict[str, int]] = {}
    """By name: `carrier_changes`, and `rx_` and `tx_` with `bytes`, `packets`, `errors` and `dropped`."""
    ports: dict[str, dict[str, int]] = {}
    """By RDMA port, such as `mlx5_0:1`. `port_xmit_data` and `port_rcv_data` count words of 4 bytes."""

    def since(self, earlier: "Counters") -> "Counters":
        """Return the rise of each counter, with the seconds between the samples as `time`.

        A counter that either sample lacks, or that was reset in between, is left out.
        """
        return Counters(
            self.time - earlier.time,
            _rise(earlier.tcp, self.tcp),
            {name: _rise(earlier.interfaces.get(name, {}), own) for name, own in self.interfaces.items()},
            {name: _rise(earlier.ports.get(name, {}), own) for name, own in self.ports.items()},
        )


def _rise(before: dict[str, int], after: dict[str, int]) -> dict[str, int]:
    return {
        name: value - before[name]
        for name, value in after.items()
        if name in before and value >= before[name]
    }
