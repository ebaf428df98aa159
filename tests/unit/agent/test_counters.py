"""Counters are read with their time, and what cannot be read is not 0."""

import socket

import msgspec

from ringdoctor.agent.facts import counters
from ringdoctor.model.counters import Counters


def sample(root=""):
    return msgspec.convert(counters.read(str(root)), Counters)


def test_bytes_sent_on_loopback_show_as_a_rise():
    before = sample()
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()) as near,
    ):
        near.sendall(bytes(10_000))
        with server.accept()[0] as far:
            far.recv(10_000, socket.MSG_WAITALL)
    rise = sample().since(before)
    assert rise.time > 0
    assert rise.tcp["OutSegs"] >= 3
    assert min(rise.interfaces["lo"]["tx_bytes"], rise.interfaces["lo"]["rx_bytes"]) >= 10_000


def test_unreadable_and_reset_counters_are_left_out(tmp_path):
    folder = tmp_path / "sys/class/infiniband/mlx5_0/ports/1/counters"
    folder.mkdir(parents=True)

    def port(**values):
        for name, value in values.items():
            (folder / name).write_text(f"{value}\n")
        return sample(tmp_path)

    before = port(symbol_error=5, link_downed=9, port_rcv_errors="N/A (no PMA)")
    rise = port(symbol_error=12, link_downed=0).since(before)
    assert (rise.tcp, rise.interfaces, rise.ports) == ({}, {}, {"mlx5_0:1": {"symbol_error": 7}})
