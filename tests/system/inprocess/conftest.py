import pytest

from tests.support.members import Redis


@pytest.fixture
def hosts(lab):
    made = lab.add_hosts(3)
    lab.wire(made, ["enp5s0", "eno1", "eth0"])
    return made


@pytest.fixture
def folder(lab):
    return f"file://{lab.folder}/store"


@pytest.fixture
def redis(hosts):
    return Redis(hosts[0])
