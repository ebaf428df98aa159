"""The search, against simulated collectives and a simulated clock."""

import random

import pytest

from ringdoctor.model.bench import TUNABLE
from ringdoctor.survey.bench import tune
from tests.support.snapshots import node

SOCKETS = tune.knobs(node(1), "Socket", False)


def search(rate, seconds=1000):
    """The result, and the variables of each run. A run takes three seconds."""
    runs = []

    def run(variables):
        runs.append(dict(variables))
        return rate(variables, len(runs))

    return tune.search(SOCKETS, run, seconds, "Socket", 1 << 20, now=lambda: 3 * len(runs)), runs


def test_gains_add_up_and_the_cheapest_equal_wins():
    dice = random.Random(1)

    def rate(variables, _):
        threads, channels = (
            int(variables.get(name, 0)) for name in ("NCCL_SOCKET_NTHREADS", "NCCL_MIN_CTAS")
        )
        return (1.5 if threads >= 4 else 1) * (2 if channels >= 8 else 1) * dice.uniform(0.99, 1.01)

    tuning, runs = search(rate)
    assert tuning.kept == {"NCCL_SOCKET_NTHREADS": "4", "NCCL_NSOCKS_PERTHREAD": "1", "NCCL_MIN_CTAS": "8"}
    assert [bool(run) for run in runs[4:12]] == [False, True, True, False] * 2


def test_noise_is_hardly_ever_kept():
    dice = random.Random(1)
    assert sum(bool(search(lambda *_: dice.gauss(1, 0.1))[0].kept) for _ in range(1000)) <= 20


def test_a_cluster_that_merely_warms_up_gains_nothing():
    assert search(lambda _, number: 1 + 0.05 * number)[0].kept == {}


def test_a_candidate_that_fails_once_is_dropped():
    tuning, _ = search(lambda variables, number: 0 if number == 7 else 2 if variables == SOCKETS[0][0] else 1)
    assert (tuning.kept, tuning.trials[0].outcome) == ({}, "failed")


@pytest.mark.parametrize("seconds", [3, 20, 40, 60])
def test_the_time_box_holds(seconds):
    tuning, runs = search(lambda variables, _: 1 + len(variables), seconds)
    assert 3 * len(runs) <= seconds
    assert tuning.untried
    assert all(len(trial.rates) == 4 for trial in tuning.trials if trial.outcome == "kept")


def test_each_transport_gets_its_own_settings():
    def names(network, **fields):
        return {
            name for group in tune.knobs(node(1, **fields), network, False) for each in group for name in each
        }

    assert names("Socket") == {"NCCL_SOCKET_NTHREADS", "NCCL_NSOCKS_PERTHREAD", "NCCL_MIN_CTAS"}
    assert names("IB") == {"NCCL_IB_QPS_PER_CONNECTION", "NCCL_NET_GDR_LEVEL", "NCCL_MIN_CTAS"}
    assert names("Libfabric") == {"NCCL_NET_GDR_LEVEL", "NCCL_MIN_CTAS"}
    assert names("Socket") | names("IB") <= set(TUNABLE)
    configured = tune.knobs(node(1, env={"NCCL_IB_QPS_PER_CONNECTION": "4"}), "IB", True)
    assert configured[0] == [{"NCCL_IB_QPS_PER_CONNECTION": "2"}]
