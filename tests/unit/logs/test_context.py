"""Rows that need no rule, unknown warnings, evidence for `healthy`, and what the rest of a log changes."""

import pytest

from ringdoctor import messages
from ringdoctor.api.explain import explain
from ringdoctor.causes.advice import cases
from tests.support.logs.writing import (
    ROCE,
    answer,
    begun,
    closed,
    completion,
    connect,
    connected,
    explained,
    info,
    raised,
    started,
    steps,
    table,
    timeout,
    trained,
    verbs,
    warn,
)

TCP = {"adapters": None}
NO_PCI = warn(1, "Attribute busid of node nic not found", "graph/xml.h:90")
STRANGE = "The flux table has no row 7"
FAILED = raised(0, "torch.distributed.DistBackendError: NCCL error in: NCCLUtils.cpp:93, internal error")
EFA = warn(1, "NET/OFI Request 0x10 completed with error. RC: 103. Error: 15 (Unreachable remote)")
BAR = "Epoch 1:   0%|          | 0/40 [00:00<?, ?it/s]"


def first(tmp_path, *files):
    return explained(tmp_path, *files).findings[0]


def test_a_row_gives_its_cause_meaning_and_advice_unless_the_job_outlived_it(tmp_path):
    found = first(tmp_path, [*begun(1), NO_PCI, *FAILED])
    assert (found.id, found.nodes, found.fix) == ("host.pci-topology", ["node01"], cases.PCI_TREE)
    assert "PCI tree" in found.summary
    assert answer(explained(tmp_path, [NO_PCI, *trained(1)])) == "healthy"


def test_a_row_is_found_without_nccls_prefix_and_not_at_info_level(tmp_path):
    said = "Attribute busid of node nic not found"
    assert (
        answer(explained(tmp_path, [*FAILED, "[rank0]: Last error:", f"[rank0]: {said}"]))
        == "host.pci-topology"
    )
    assert answer(explained(tmp_path, [info(1, said)])) == "unknown"


def test_every_row_without_a_rule_has_its_words():
    rows = [row for row in messages.every() if row.kind in (messages.Kind.STATED, messages.Kind.SUGGESTED)]
    assert all(row.meaning for row in rows)
    assert {row.advice for row in rows} - {""} == set(cases.BY_NAME)


def test_a_suggested_cause_gives_way_to_a_rank_that_failed(tmp_path):
    assert "security group" in first(tmp_path, [*connected(1), EFA]).fix
    assert "security group" not in first(tmp_path, [*trained(1), EFA]).fix
    assert first(tmp_path, [*connected(1), EFA], raised(1, "KeyError: 'x'")).id == "job.rank-failed"


@pytest.mark.parametrize(
    "lines",
    [
        [warn(1, STRANGE), warn(1, "Proxy Call to rank 1 failed (Connect)"), closed(1), *FAILED],
        [*FAILED, "[rank0]: Last error:", f"[rank0]: {STRANGE}"],
    ],
)
def test_an_unknown_warning_before_the_failure_is_the_lead(tmp_path, lines):
    report = explained(tmp_path, [*begun(1), *lines])
    note = report.findings[0]
    assert (report.verdict, STRANGE in note.summary, STRANGE in note.evidence[0].text) == (
        "unknown",
        True,
        True,
    )
    assert "network" not in note.fix


def test_a_warning_from_the_tearing_down_is_no_lead(tmp_path):
    assert STRANGE not in first(tmp_path, [*trained(1), closed(1), warn(1, STRANGE)]).summary


@pytest.mark.parametrize(
    ("lines", "verdict"),
    [
        (["Loading the model"], "unknown"),
        ([BAR], "unknown"),
        ([*steps(), BAR], "unknown"),
        ([BAR, "Epoch 1:  10%|#         | 4/40 [00:08<01:12,  2.00s/it]"], "healthy"),
        ([" 10%|#         | 4/40 [00:08<01:12,  2.00it/s]"], "healthy"),
        (["Loading checkpoint shards:  10%|#         | 4/40 [00:08<01:12,  2.00s/it]"], "unknown"),
        (["step: 5  loss: 2.1  mfu: 41.20%"], "healthy"),
        (table(2.3), "unknown"),
        (table(45.1), "healthy"),
    ],
)
def test_healthy_needs_work_at_the_end(tmp_path, lines, verdict):
    assert explained(tmp_path, [*connected(1), *lines]).verdict == verdict


@pytest.mark.parametrize("lines", [[*connected(1), "step: 5  loss: 2.1  mfu: 10.20%"], table(45.1)])
def test_a_speed_that_nothing_vouches_for_is_not_judged(tmp_path, lines):
    report = explained(tmp_path, lines)
    assert (report.verdict, "speed was not judged" in report.findings[0].summary) == ("unknown", True)
    assert "--baseline" in report.findings[0].fix


def test_no_route_is_a_lost_node_after_training_and_a_firewall_before(tmp_path):
    error = connect(1, "10.0.0.2", "No route to host")
    found = first(tmp_path, [*trained(1), error], trained(2))
    assert (found.id, found.nodes) == ("node.unreachable", ["node02"])
    assert first(tmp_path, [*begun(1), error], begun(2)).id == "socket.blocked"


def test_no_route_into_two_networks_is_the_wrong_interface(tmp_path):
    errors = [connect(1, address, "No route to host") for address in ("10.5.0.2", "10.5.0.3", "10.9.0.2")]
    assert answer(explained(tmp_path, errors[:2])) == "socket.blocked"
    assert answer(explained(tmp_path, errors)) == "socket.wrong-interface"


def test_a_container_range_is_wrong_only_from_a_host_network(tmp_path):
    error = connect(1, "172.20.0.5", "Connection refused")
    assert answer(explained(tmp_path, [*begun(1), error])) == "socket.wrong-interface"
    assert answer(explained(tmp_path, [*begun(1, first="eth0:172.20.0.4"), error])) == "unknown"


@pytest.mark.parametrize(
    ("limit", "cause"),
    [
        ("max locked memory (kbytes, -l) unlimited", "host.kernel-pinning"),
        ("max locked memory (kbytes, -l) 64", "rdma.memlock"),
        ("node01: max locked memory (kbytes, -l) unlimited", "rdma.memlock"),
        ("+ ulimit -l unlimited", "rdma.memlock"),
    ],
)
def test_a_failed_registration_is_not_the_limit_where_there_is_none(tmp_path, limit, cause):
    assert answer(explained(tmp_path, [limit, verbs("ibv_reg_mr", "error Cannot allocate memory")])) == cause


def test_a_named_plugin_that_is_missing(tmp_path):
    def named(value):
        return trained(1, says=[f"NCCL_NET_PLUGIN set by environment to {value}"], **TCP)

    assert answer(explained(tmp_path, named("site"))) == "plugin.failed"
    assert answer(explained(tmp_path, named("none"))) == "healthy"


def test_advice_fits_the_platform(tmp_path):
    full = raised(0, "torch.OutOfMemoryError: HIP out of memory.")
    assert "rocm-smi" in first(tmp_path, full).fix
    assert "nvidia" not in first(tmp_path, ["RCCL version : 2.22.3-HEAD", completion(4, "LOC_PROT_ERR")]).fix
    broken = [*begun(1, first="hsn0:10.0.0.1"), warn(1, "NET/OFI Couldn't enable endpoint"), *FAILED]
    found = first(tmp_path, broken)
    assert (found.id, "EFA" in found.fix) == ("plugin.failed", False)
    assert "--gpus-per-task" in first(tmp_path, raised(1, "RuntimeError: invalid device ordinal")).fix
    assert "nvidia-nccl" in first(tmp_path, [warn(1, "CUDA driver version is insufficient for it")]).fix


@pytest.mark.parametrize(
    ("says", "advised"),
    [
        ([], "administrator must give"),
        (["NCCL_IB_GID_INDEX set by environment to 1."], "unset NCCL_IB_GID_INDEX"),
    ],
)
def test_no_gid_index_is_advised_where_none_would_help(tmp_path, says, advised):
    error = "101 Network is unreachable, on dev mlx5_0:1, local GID index 1, local GID fe80::1"
    fix = first(tmp_path, [*begun(2, adapters=ROCE, says=says), verbs("ibv_modify_qp", error)]).fix
    assert (advised in fix, "Set NCCL_IB_GID_INDEX" in fix) == (True, False)


def test_slurmstepd_is_no_part_of_a_hosts_name(tmp_path):
    report = explained(tmp_path, ["slurmstepd-node01: error: Detected 1 oom_kill event in StepId=7.0."])
    assert (report.findings[0].nodes, list(report.nodes)) == (["node01"], ["node01"])


@pytest.mark.parametrize(
    ("line", "linked"),
    [
        ("export NCCL_IB_DISABLE=1", True),
        ("# export NCCL_IB_DISABLE=1", False),
        ("NCCL_IB_DISABLE=1", False),
        ('if [ -n "$SLOW" ]; then export NCCL_IB_DISABLE=1; fi', False),
    ],
)
def test_the_scripts_line_is_named(tmp_path, line, linked):
    explained(tmp_path, trained(1, lacks=None, **TCP))
    (script := tmp_path / "train.sh").write_text(f"#!/bin/bash\n{line}\ntorchrun train.py\n")
    for report in (explain(tmp_path), explain(tmp_path / "0.log", script)):
        assert answer(report) == ("rdma.disabled" if linked else "healthy")
        assert (
            any("train.sh sets NCCL_IB_DISABLE=1 on line 2" in f.summary for f in report.findings) == linked
        )


def test_the_log_outranks_a_script_that_was_edited_since(tmp_path):
    explained(tmp_path, trained(1, says=["NCCL_IB_DISABLE set by environment to 0."], lacks=None, **TCP))
    (tmp_path / "train.sh").write_text("export NCCL_IB_DISABLE=1\ntorchrun train.py\n")
    assert answer(explain(tmp_path)) == "healthy"


def test_an_empty_address_under_a_named_interface_is_no_interface(tmp_path):
    named = info(1, "NCCL_SOCKET_IFNAME set by environment to eth7")
    empty = warn(1, "connecting to address  with family 7 is neither AF_INET(2) nor AF_INET6(10)")
    assert answer(explained(tmp_path, [named, empty])) == "socket.no-interface"
    assert answer(explained(tmp_path, [named, *begun(1), empty])) == "unknown"


def test_a_port_that_a_second_torchrun_found_taken_is_no_fault_once_they_met(tmp_path):
    taken = "[c10d] The server socket has failed to bind to [::]:29500 (errno: 98 - Address already in use)."
    assert answer(explained(tmp_path, [taken])) == "rendezvous.port-in-use"
    assert answer(explained(tmp_path, [taken, "Rendezvous complete for workers. Result:"])) == "unknown"


def test_ranks_of_one_host_do_not_need_libibverbs(tmp_path):
    lines = [warn(1, "Failed to open libibverbs.so[.1]"), info(1, "Using network Socket")]
    neighbour = [line.replace(":701:", ":702:") for line in lines]
    assert answer(explained(tmp_path, lines + neighbour)) == "unknown"


def test_a_variable_that_differs_explains_a_first_collective_that_hangs(tmp_path):
    def node(number, protocol, rest=()):
        said = [f"NCCL_PROTO set by environment to {protocol}"] * bool(protocol)
        return [*started(number, says=said), *rest, timeout(number - 1, number=1)]

    for second in ("Simple", None):
        found = explained(tmp_path, node(2, second), node(1, "LL")).findings[0]
        assert (found.id, "NCCL_PROTO" in found.summary) == ("env.differs", True)
    assert found.nodes == ["node01"]
    assert answer(explained(tmp_path, node(1, "LL"), node(2, "ll"))) == "unknown"
    assert answer(explained(tmp_path, node(1, "LL"), node(2, None)[-3:])) == "unknown"
    assert answer(explained(tmp_path, node(1, "LL", steps()), node(2, None, steps()))) == "unknown"


def test_a_node_that_ray_lost_gets_no_command_of_slurm(tmp_path):
    lost = "The node with node name: node02 has been marked dead because the detector has missed heartbeats"
    assert "raylet" in explained(tmp_path, [lost]).findings[0].fix
    assert "sinfo" in explained(tmp_path, ["srun: error: Node failure on node02"]).findings[0].fix


def test_a_rank_without_any_gpu_and_a_logger_that_is_no_host(tmp_path):
    logged = (
        "[2026-03-01 10:20:30,000][torch.distributed.distributed_c10d][INFO] - Completed store-based barrier"
    )
    found = explained(tmp_path, [logged, *raised(0, "RuntimeError: No CUDA GPUs are available")]).findings[0]
    assert (found.id, found.nodes) == ("gpu.missing", [])


def test_an_adapter_that_one_quiet_host_cannot_open_does_not_show_tcp_between_nodes(tmp_path):
    first, second = (warn(node, "NET/IB : Unable to open device mlx5_9") for node in (1, 2))
    assert answer(explained(tmp_path, [first, *steps()])) == "healthy"
    assert answer(explained(tmp_path, [first, second, *steps()])) == "rdma.no-device"
