import os

import pytest
from hypothesis import HealthCheck, settings

from ringdoctor.agent.facts.variables import travelling
from ringdoctor.lab import Lab, LabError
from tests.support.needs import need

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# The developer's own NCCL settings would be forwarded to every lab host.
for name in travelling(os.environ):
    del os.environ[name]


@pytest.fixture
def lab():
    try:
        made = Lab()
    except LabError as error:
        need(False, str(error))
    with made:
        yield made
