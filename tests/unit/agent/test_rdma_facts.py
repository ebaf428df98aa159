"""The agent's readers, on captured and constructed files, and its C layouts."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import msgspec
import pytest

from ringdoctor.agent.facts import plugins, rdma
from ringdoctor.agent.probes import verbs_abi
from ringdoctor.agent.runtime.core import Agent
from ringdoctor.model.rdma import Gid, Port, Rdma
from ringdoctor.nccl.rdma import addressing
from tests.support.needs import need, need_program, public_data
from tests.support.rdma import trees

CAPTURES = {
    "gpud-h100-9hca": (9, "mlx5_bond_0:1", "Ethernet", 200, None),
    "hwloc-mlx4-gids-pkeys": (1, "mlx4_0:1", "InfiniBand", 56, {0: 0xFFFF}),
    "hwloc-qib-gids-pkeys": (1, "qib0:1", "InfiniBand", 40, {0: 0xFFFF}),
    "node_exporter": (3, "mlx4_0:2", "InfiniBand", 40, None),
    "procfs": (4, "mlx5_0:1", "InfiniBand", 25, None),
    "rxe-sysfs": (2, "rxe1:1", "Ethernet", 10, {0: 0xFFFF}),
}


def read(root):
    return msgspec.json.decode(msgspec.json.encode(rdma.read_tree(str(root), 60)), type=Rdma)


def test_every_capture_is_covered():
    assert {path.name[: -len(".tar.gz")] for path in public_data("data/sysfs").glob("*.tar.gz")} == set(
        CAPTURES
    )


@pytest.mark.parametrize("name", CAPTURES)
def test_captured_trees(name, tmp_path):
    found = read(trees.captured(name, tmp_path))
    last = found.ports[-1]
    assert (len(found.ports), last.label, last.link_layer, last.rate, last.pkeys) == CAPTURES[name]
    assert all(port.active for port in found.ports)
    if name == "hwloc-mlx4-gids-pkeys":
        assert (last.guid, last.lid, last.netdevs, len(last.gids)) == (
            "0x0002c90300f9bfa1",
            0x3A4,
            ["ib0"],
            1,
        )
        assert found.adapters["mlx4_0"].pci.bus_id == "0000:82:00.0"
    if name == "rxe-sysfs":
        assert (last.gids[1], found.adapters["rxe1"].file) == (Gid(1, "192.0.2.2", 2, "v1"), "uverbs1")


def test_holes_unreadable_slots_and_nonsense(tmp_path):
    more = {"pkeys/3/unreadable": "", "pkeys/4": "0xa001", "gids/1": "junk", "rate": "fast", "lid": ""}
    trees.adapter(tmp_path, pkeys=[0x7FFF, 0, 0x8000], more=more)
    trees.write(
        tmp_path / "sys/class/infiniband", {"README": "", "empty/ports/1/cap_mask": "", "bare/fw_ver": ""}
    )
    empty, port = read(tmp_path).ports
    assert (port.pkeys, port.rate, port.lid, len(port.gids)) == (
        {0: 0x7FFF, 3: None, 4: 0xA001},
        None,
        None,
        1,
    )
    assert empty == Port("empty")
    assert rdma.read_tree(str(tmp_path / "nothing"), 60) is None


@pytest.mark.parametrize(
    ("env", "version", "index"),
    [
        ({}, (2, 27, 5), 3),
        ({}, (2, 20, 5), 0),
        ({"NCCL_IB_GID_INDEX": "9"}, (2, 27, 5), 9),
        ({"NCCL_IB_ROCE_VERSION_NUM": "1"}, (2, 27, 5), 2),
        ({"NCCL_IB_ADDR_RANGE": "10.2.0.0/16"}, (2, 27, 5), 7),
        ({"NCCL_IB_ADDR_RANGE": "10.9.0.0/16"}, (2, 27, 5), 0),
        ({"NCCL_IB_ADDR_FAMILY": "AF_INET6"}, (2, 27, 5), 5),
    ],
)
def test_gid_choice(env, version, index):
    addresses = ["fe80::1", "10.1.0.1", "fd00::1", "10.2.0.1"]
    port = Port("mlx5_0", gids=[Gid(slot, addresses[slot // 2], 1 + slot % 2) for slot in range(8)])
    assert addressing.gid_index(port, env, version) == index


def compile_c(source, output, *options):
    argv = [need_program("gcc"), "-x", "c", "-", "-o", output, *options]
    done = subprocess.run(argv, input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_layouts_and_constants_against_the_header(tmp_path):
    need(Path("/usr/include/infiniband/verbs.h").exists(), "libibverbs-dev is not installed")
    claims = [f"IBV_{name} == {value}" for name, value in verbs_abi.CONSTANTS.items()]
    # The library allocates the first four, and the last has room to grow.
    prefixes = ("context", "context_ops", "mr", "qp", "port_attr")
    for kind in (kind for kind in vars(verbs_abi).values() if hasattr(kind, "tag")):
        name = f"struct ibv_{kind.tag}"
        if kind.tag not in prefixes:
            claims.append(f"sizeof({name}) == {ctypes.sizeof(kind)}")
        for field in (field for field, _ in kind._fields_ if not field.startswith("_")):
            member = (
                f"wr.rdma.{field}" if kind.tag == "send_wr" and field in ("remote_addr", "rkey") else field
            )
            claims.append(f"offsetof({name}, {member}) == {getattr(kind, field).offset}")
            if field != "ops":
                claims.append(f"sizeof((({name} *)0)->{member}) == {getattr(kind, field).size}")
    claims.append(f"sizeof(struct ibv_port_attr) <= {ctypes.sizeof(verbs_abi.PortAttributes)}")
    assert len(claims) > 250
    source = "#include <infiniband/verbs.h>\n" + "".join(f'_Static_assert({c}, "{c}");\n' for c in claims)
    compile_c(source, tmp_path / "layouts.o", "-c")


def test_plugins_are_loaded_in_a_child(tmp_path):
    shared = ("-shared", "-fPIC")
    compile_c('const char *ncclNetPlugin_v8[32] = {"Libfabric"};', tmp_path / "libnccl-net.so", *shared)
    compile_c("int absent(void); void *ncclNetPlugin_v8 = absent;", tmp_path / "libnccl-net-bad.so", *shared)
    agent = Agent(print, {"LD_LIBRARY_PATH": str(tmp_path)})
    found = plugins.read(agent, {"NCCL_NET_PLUGIN": "bad,missing"}, 60)
    assert set(found) == {"libnccl-net.so", "libnccl-net-bad.so"}
    assert (found["libnccl-net.so"]["name"], found["libnccl-net.so"]["versions"]) == ("Libfabric", [8])
    assert "undefined symbol: absent" in found["libnccl-net-bad.so"]["error"]


def test_the_ofi_plugin_is_found_under_a_name_that_nothing_asks_for(tmp_path):
    library = tmp_path / "libnccl-net-aws-ofi.so"
    compile_c('const char *ncclNetPlugin_v8[32] = {"Libfabric"};', library, "-shared", "-fPIC")
    found = plugins.read(Agent(print, {"LD_LIBRARY_PATH": str(tmp_path)}), {}, 60)
    assert found[library.name]["name"] == "Libfabric"


def test_links_that_lead_nowhere_are_not_taken_for_no_adapter(tmp_path):
    shutil.rmtree(trees.captured("hwloc-qib-gids-pkeys", tmp_path) / "sys/devices")
    with pytest.raises(FileNotFoundError, match="qib0 is a link"):
        read(tmp_path)
