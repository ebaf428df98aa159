"""What `run` adds to a launcher's command, and what it leaves as the user wrote it."""

import shlex

import pytest
from msgspec.structs import replace

from ringdoctor.connectors import hosts
from ringdoctor.launch import plans
from ringdoctor.launch.job import JobSpec
from ringdoctor.launchers.commands import split
from ringdoctor.launchers.options import table
from ringdoctor.model.errors import InputError
from ringdoctor.model.findings import Master
from ringdoctor.nccl import devices
from ringdoctor.rules.diagnose import diagnose
from tests.support.snapshots import ETH0, cluster, node

MASTER = Master("node01", "10.0.0.1", 40000)


def pair(env=({}, {}), gpus=2, **options):
    return cluster(
        node(1, env=env[0], gpus=gpus), node(2, env=env[1], gpus=gpus), collective="none", **options
    )


def checked(line, snapshot=None, **options):
    job, snapshot = JobSpec(shlex.split(line), **options), snapshot or pair()
    request = replace(snapshot.request, ranks_per_node=job.nproc_per_node)
    snapshot.request = job.launcher.asked(request, snapshot.nodes)
    return job, snapshot


def planned(line, snapshot=None, said=None, **options):
    job, snapshot = checked(line, snapshot, **options)
    assert plans.launcher_obstacle(job, snapshot, MASTER) is None
    places = plans.places(snapshot, MASTER, dict.fromkeys(snapshot.nodes, "/spool"))
    added = plans.launcher_additions(job, snapshot, MASTER, places, ([] if said is None else said).append)
    return [
        plans.plan(job, places, index, snapshot.facts[place.node], MASTER, {}, added[place.node])
        for index, place in enumerate(places)
    ]


@pytest.mark.parametrize(
    ("line", "on_the_second_node"),
    [
        (
            "accelerate launch --use_fsdp t.py --num_machines 9",
            "accelerate launch --use_fsdp --num_machines=2 --machine_rank=1 --num_processes=4 "
            "--main_process_ip=10.0.0.1 --main_process_port=40000 t.py --num_machines 9",
        ),
        (
            "accelerate launch --config_file c.yaml --num-processes 2 --main_process_port 40000 -- t.py",
            "accelerate launch --config_file c.yaml --num-processes 2 --main_process_port 40000 "
            "--num_machines=2 --machine_rank=1 --main_process_ip=10.0.0.1 "
            "--deepspeed_multinode_launcher=standard -- t.py",
        ),
        (
            "deepspeed --module train",
            "deepspeed --module --hostfile=/spool/hostfile --no_ssh --node_rank=1 --master_addr=10.0.0.1 "
            "--master_port=40000 train",
        ),
        (
            "vllm serve model -tp 4",
            "vllm serve model -tp 4 --nnodes=2 --node-rank=1 --master-addr=10.0.0.1 "
            "--master-port=40000 --headless",
        ),
        (
            "python3 -m sglang.launch_server --model-path m --tp 4",
            "-m sglang.launch_server --model-path m --tp 4 --nnodes=2 --node-rank=1 "
            "--dist-init-addr=10.0.0.1:40000",
        ),
    ],
)
def test_flags_are_added_before_the_script_and_the_users_stay(line, on_the_second_node):
    plan = planned(line)[1]
    assert shlex.join(plan["argv"]) == on_the_second_node
    assert (plan["torchrun"], plan["python"]) == (None, line.startswith("python"))


@pytest.mark.parametrize(
    "own", ["", "--nproc-per-node 2", "--nnodes 1:4 --rdzv-backend c10d", "--rdzv_endpoint=10.0.0.1:40000"]
)
def test_torchruns_parser_reads_one_job(own):
    from torch.distributed.run import parse_args  # slow to import

    args = parse_args(planned(f"torchrun {own} t.py --lr 1")[1]["argv"][1:])
    assert (args.nproc_per_node, args.training_script, args.training_script_args) == (
        "2",
        "t.py",
        ["--lr", "1"],
    )
    assert (args.rdzv_endpoint or f"{args.master_addr}:{args.master_port}") == "10.0.0.1:40000"
    assert (args.nnodes, args.node_rank) == (("1:4", 0) if "c10d" in own else ("2", 1))


@pytest.mark.parametrize(("tool", "oldest"), [("vllm", "0.11.2"), ("sglang", "0.3.6")])
def test_a_servers_parser_has_every_added_flag(tool, oldest):
    said, releases = [], table(tool).releases
    first, second = planned(f"{tool} serve model", said=said)
    options, _ = split(tool, second["argv"][2:])
    assert len(options) >= 4
    for given in options:
        assert (given.option.spelling, given.option.last) == (given.written, releases[-1])
        assert releases.index(given.option.first) <= releases.index(oldest)
        assert (given.option.arity == "0") == (given.value is None)
        assert second["argv"][2 + given.word] in " ".join(said)
    variable = f"{tool.upper()}_HOST_IP"
    assert [first["env"][variable], second["env"][variable]] == ["10.0.0.1", "10.0.0.2"]
    assert f"added on node02: {variable}=10.0.0.2 --node-rank=1" in said[2]
    assert "--headless" not in first["argv"]
    assert not {"RANK", "WORLD_SIZE"} & second["env"].keys()


def test_a_server_on_one_node_is_left_alone():
    (plan,) = planned("vllm serve model", cluster(node(1)))
    assert (plan["argv"], plan["env"].get("VLLM_HOST_IP")) == (["vllm", "serve", "model"], None)


def test_deepspeed_keeps_to_the_visible_gpus():
    plan = planned(
        "deepspeed t.py", pair([{"CUDA_VISIBLE_DEVICES": "2,3"}, {"CUDA_VISIBLE_DEVICES": "0,1"}], 4)
    )[0]
    assert "--include=node01:2,3@node02:0,1" in plan["argv"]
    assert plan["files"] == {"hostfile": "node01 slots=4\nnode02 slots=2\n"}


def test_deepspeeds_own_host_file_gives_the_ranks(tmp_path):
    (tmp_path / "hosts").write_text("node01 slots=3\nnode02 slots=1\n")
    each = planned(f"deepspeed -H {tmp_path}/hosts t.py", pair(gpus=4))
    assert [(plan["numbers"], plan["files"]) for plan in each] == [([0, 1, 2], {}), ([3], {})]
    assert "are not those of the job" in plans.launcher_obstacle(
        *checked(f"deepspeed -H {tmp_path}/hosts t.py"), MASTER
    )


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("torchrun --standalone t.py", "--standalone, with which the nodes would never meet"),
        ("torchrun --nnodes=3 t.py", "--nnodes 3, and the job has 2 nodes"),
        ("torchrun --rdzv-endpoint=localhost:0 t.py", "cannot know which port"),
        ("accelerate launch --machine_rank 0 t.py", "which every node would get"),
        ("accelerate launch --cpu t.py", "starts one rank on a node"),
        (
            "accelerate launch --deepspeed_multinode_launcher pdsh t.py",
            "every node would start the whole job",
        ),
        ("deepspeed --include localhost:0 t.py", "its own --exclude"),
        ("vllm serve m --distributed-executor-backend ray", "with Ray"),
    ],
)
def test_flags_that_cannot_make_one_job_stop_the_launch(line, why):
    assert why in plans.launcher_obstacle(*checked(line), MASTER)


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("deepspeed --num_gpus 2", "name the script"),
        ("accelerate config", "`accelerate launch`"),
        ("accelerate launch --num_processes 3 t.py", "cannot share evenly"),
        ("deepspeed --master_port x t.py", "must be a number"),
        ("torchrun --nproc-per-node 2 t.py", "--nproc-per-node is 1"),
    ],
)
def test_bad_usage(line, why):
    with pytest.raises(InputError, match=why):
        checked(line, nproc_per_node=1)


@pytest.mark.parametrize(("machines", "ranks", "master"), [(2, 6, "10.0.0.9"), (1, 4, None)])
def test_a_config_file_for_these_nodes_is_kept(tmp_path, machines, ranks, master):
    text = f"num_machines: {machines}\nnum_processes: 6\nmain_process_ip: 10.0.0.9\nmain_process_port: null\n"
    line = f"accelerate launch --config_file {tmp_path}/c.yaml t.py"
    (tmp_path / "c.yaml").write_text(text)
    assert f"--num_processes={ranks}" in planned(line)[0]["argv"]
    assert checked(line)[1].request.master_addr == master
    (tmp_path / "c.yaml").write_text(text + "distributed_type: 'NO'")
    assert "starts one rank on a node" in plans.launcher_obstacle(*checked(line), MASTER)


def test_only_a_launcher_is_recognised_and_exec_runs_it_as_given():
    assert JobSpec(["t.py", "-m", "torch.distributed.run"]).launcher is None
    assert JobSpec(["deepspeed", "t.py"], exec=True).launcher is None


def test_the_users_master_is_checked_and_replaced_only_on_request():
    line = "deepspeed --master_addr 172.18.0.1 t.py"
    assert checked(line)[1].request.master_addr == "172.18.0.1"
    assert "--master_addr=10.0.0.1" not in planned(line)[0]["argv"]
    assert "--master_addr=10.0.0.1" in planned(line, override=True)[0]["argv"]


@pytest.mark.parametrize("variable", ["VLLM_HOST_IP", "SGLANG_HOST_IP"])
@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("10.0.0.2", None),
        ("127.0.0.1", "rendezvous.loopback"),
        ("10.0.0.1", "rendezvous.unreachable"),
        ("10.1.0.2", "rendezvous.unreachable"),
    ],
)
def test_a_servers_own_address_is_judged(variable, value, cause):
    cards = {**ETH0, "eth1": {"physical": True}}
    snapshot = cluster(
        node(1, cards), node(2, cards, env={variable: value}), dead=["eth1"], collective="none"
    )
    found = [(f.id, f.nodes) for f in diagnose(snapshot).findings if variable in f.variables]
    assert found == ([(cause, ["node02"])] if cause else [])
    line = f"{variable.partition('_')[0].lower()} serve m"
    assert bool(plans.launcher_obstacle(*checked(line, snapshot), MASTER)) == bool(cause)
    assert planned(line, snapshot, override=True)[1]["env"].get(variable) == ("10.0.0.2" if cause else None)


def test_loopback_is_right_for_a_server_on_one_node():
    report = diagnose(cluster(node(1, env={"VLLM_HOST_IP": "127.0.0.1"}), collective="none"))
    assert not [finding for finding in report.findings if "VLLM_HOST_IP" in finding.variables]


def test_slots_are_read_and_count_up_to_the_gpus(tmp_path):
    (tmp_path / "hosts").write_text(
        "a[1-2] slots=2\r\nb,SLOTS = 4.0 max_slots=9\nc # slots=3\nd slots=1, e slots=5\n"
    )
    assert hosts.read_slots(tmp_path / "hosts") == {"a1": 2, "a2": 2, "b": 4, "c": None, "d": 1, "e": 5}
    snapshot = cluster(node(1, gpus=8), node(2, gpus=8), node(3, gpus=0), node(4, gpus=8))
    snapshot.request.slots = {"node01": 4, "node02": 64, "node03": 2}
    assert [devices.ranks_on(snapshot, name) for name in snapshot.nodes] == [4, 8, 2, 8]
