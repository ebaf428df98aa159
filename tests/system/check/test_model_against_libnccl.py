"""The model of NCCL's interface choice against the real library, which logs its choice without a GPU."""

import json
import random
import sys

import pytest

import ringdoctor
from ringdoctor.messages.nccl_choices import read_choices
from ringdoctor.model import storage
from ringdoctor.nccl import environment
from ringdoctor.nccl.sockets import interfaces
from tests.support.needs import need_libnccl

VERSIONS = ["2.27.5", "2.32.7"]
NAMES = [
    "eth0",
    "eth1",
    "eth10",
    "eno1",
    "enp5s0",
    "ib0",
    "ibp6s0",
    "bond0",
    "docker0",
    "br-1a",
    "virbr0",
    "lom1",
]
PIECES = [
    *NAMES,
    "lo",
    "eth",
    "en",
    "e",
    "ib",
    "br-",
    "docker",
    "eth*",
    "ETH0",
    " eno1",
    "=eth1",
    "^lo",
    "eth0:1",
    "",
]

# NCCL caches its choice, so each environment gets a forked process of its own.
ORACLE = """
import ctypes, json, os, sys
library = ctypes.CDLL(sys.argv[1])
for env in json.load(sys.stdin):
    if os.fork() == 0:
        os.environ.update(env, NCCL_DEBUG="INFO")
        library.ncclGetUniqueId(ctypes.create_string_buffer(128))
        os._exit(0)
    os.wait()
    print("NEXT")
"""


def real_choices(host, library, environments):
    done = host.run(sys.executable, "-u", "-c", ORACLE, library, input=json.dumps(environments))
    assert done.returncode == 0, done.stderr
    return [read_choices(part.splitlines()).bootstrap for part in done.stdout.split("NEXT")[:-1]]


def facts_of(lab, host, library, **env):
    env["LD_LIBRARY_PATH"] = str(library.parent)
    ringdoctor.check(host.name, via=lab.via, env=env, collective="none", save=lab.folder / "snapshot")
    return storage.load(lab.folder / "snapshot").facts[host.name]


def add_random_interfaces(lab, host, chance):
    for number, name in enumerate(chance.sample(NAMES, chance.randint(0, 6)), 1):
        v4, v6 = [f"10.{number}.0.1/24"], [f"fd00:{number}::1/64"]
        host.connect(None, name, *chance.choice([v4, v4, v4 + v6, v6, [], [*v4, f"10.{number}.1.1/24"]]))
        if chance.random() < 0.15:
            host.ip(f"address add 10.{number}.2.1/24 dev {name} label {name}:1")
        if chance.random() < 0.15:
            host.ip(f"link set {name} down")
        elif chance.random() < 0.15:
            lab.switch(f"link set {host.ports[name]} down")


def random_environment(chance):
    env = {}
    if chance.random() < 0.85:
        names = ",".join(chance.choices(PIECES, k=chance.randint(1, 4)))
        env["NCCL_SOCKET_IFNAME"] = chance.choice(["", "", "=", "^", "^=", "=^"]) + names
    if chance.random() < 0.3:
        env["NCCL_SOCKET_FAMILY"] = chance.choice(["AF_INET", "AF_INET6", "inet6"])
    if chance.random() < 0.1:
        env["NCCL_COMM_ID"] = chance.choice(
            ["10.1.0.9:5000", "10.3.0.9:5000", "[fd00:2::9]:5000", "127.0.0.1:5000"]
        )
    return env


@pytest.mark.parametrize("seed", range(4))
def test_random_interfaces_and_filters(lab, seed):
    libraries = {version: need_libnccl(version) for version in VERSIONS}
    chance = random.Random(seed)
    hosts = lab.add_hosts(4)
    for host in hosts:
        add_random_interfaces(lab, host, chance)
    lab.ready()
    seen = set()
    for host in hosts:
        environments = [{}, *(random_environment(chance) for _ in range(39))]
        for version, library in libraries.items():
            facts = facts_of(lab, host, library)
            assert facts.software.nccl == version
            for env, real in zip(environments, real_choices(host, library, environments), strict=True):
                assert interfaces.bootstrap(facts, env) == real, (version, env, facts.network)
                seen.add(real and real[0])
    assert {None, "lo"} < seen


@pytest.mark.parametrize(("version", "expected"), [("2.27.5", "virbr0"), ("2.32.7", "eth0")])
def test_what_changed_in_2_28(lab, version, expected):
    library, host = need_libnccl(version), lab.add_host("node01")
    host.connect(None, "virbr0", "192.168.122.1/24")
    lab.wire([host])
    assert real_choices(host, library, [{}])[0][0] == expected
    assert interfaces.bootstrap(facts_of(lab, host, library), {}).interface == expected


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(
    ("text", "env", "expected"),
    [
        ("NCCL_SOCKET_IFNAME=eth1\nNCCL_SOCKET_IFNAME=eth0\n", {}, "eth1"),
        ("NCCL_SOCKET_IFNAME=eth1", {"NCCL_SOCKET_IFNAME": ""}, "eth0"),
        ("# NCCL_SOCKET_IFNAME=eth1\nexport NCCL_SOCKET_IFNAME=eth1\n", {}, "eth0"),
        ('NCCL_SOCKET_IFNAME="eth1"\n', {}, None),
        ("NCCL_SOCKET_IFNAME=eth1\r\n", {}, {"2.27.5": None, "2.32.7": "eth1"}),
    ],
)
def test_config_files(lab, version, text, env, expected):
    library, host = need_libnccl(version), lab.add_host("node01")
    host.connect(None, "eth0", "10.1.0.1/24")
    lab.wire([host], "eth1")
    (lab.folder / "nccl.conf").write_bytes(text.encode())
    env = {**env, "NCCL_CONF_FILE": str(lab.folder / "nccl.conf")}
    facts = facts_of(lab, host, library, **env)
    modelled = interfaces.bootstrap(facts, environment.effective(facts))
    assert modelled == real_choices(host, library, [env])[0]
    assert (modelled and modelled.interface) == (
        expected[version] if isinstance(expected, dict) else expected
    )


def test_nodes_that_load_different_libraries(lab):
    old, new = (need_libnccl(version).parent for version in VERSIONS)
    lab.wire(lab.add_hosts(3))
    setup = f'export LD_LIBRARY_PATH={new}; [ "$(uname -n)" != "$ODD" ] || LD_LIBRARY_PATH={old}'
    same = ringdoctor.check("node[01-03]", via=lab.via, setup=setup, collective="none")
    assert (same.findings, same.job.nccl_version) == ([], "2.32.7")
    mixed = ringdoctor.check("node[01-03]", via=lab.via, setup=f"ODD=node02; {setup}", collective="none")
    assert [(finding.id, finding.nodes) for finding in mixed.findings] == [
        ("nccl.version-mismatch", ["node02"])
    ]
