"""`group.run`."""

import pytest

from tests.support.labs import eventually, processes
from tests.support.members import Member, formed, results, together


def alone(host, folder, body):
    return Member(host, folder, body, world_size=1)


def test_every_line_reaches_the_log(hosts, folder):
    program = r"""
import ctypes, os, sys
ctypes.CDLL(None).printf(b"native\n")
os.write(2, b"stderr \xff\n10%\r100%\r\n")
print(sys.argv[1], os.environ["RANK"], os.environ["EXTRA"])
print("x" * 300_000)
print(*range(50_000), sep="\n", end="")
os._exit(0)
"""
    body = f"""
        lines = result["lines"] = []
        group.run([sys.executable, "-c", {program!r}, "a b;$c"], env={{"EXTRA": "é"}}, log=lines.append)
        group.run(["echo", "to", "stdout", 1])
    """
    member = alone(hosts[0], folder, body)
    lines = member.result()["lines"]
    assert lines[:5] == ["native", "stderr \\xff", "10%", "100%", "a b;$c 0 é"]
    assert "".join(lines[5:-50_000]) == "x" * 300_000
    assert lines[-50_000:] == [str(number) for number in range(50_000)]
    assert "\nto stdout 1\n" in member.output


@pytest.mark.parametrize(
    ("command", "error", "words"),
    [
        (
            ["sh", "-c", "echo no luck; exit 3"],
            "CommandError",
            "exited with status 3. Its last lines:\n  no luck",
        ),
        (["sh", "-c", "kill -9 $$"], "CommandError", "killed by signal 9"),
        (["no-such-program"], "InputError", "cannot run 'no-such-program'"),
        ("python train.py", "InputError", "a list of words"),
    ],
)
def test_a_failure_is_raised(hosts, folder, command, error, words):
    result = alone(hosts[0], folder, f"group.run({command!r})").result()
    assert (result["error"], words in result["message"], result["restored"]) == (error, True, True), result


@pytest.mark.parametrize(
    ("arguments", "words"), [("env={'EPOCHS': 3}", "EPOCHS must be text"), ("log=sys.stderr", "a function")]
)
def test_bad_arguments(hosts, folder, arguments, words):
    result = alone(hosts[0], folder, f"group.run(['true'], {arguments})").result()
    assert (result["error"], words in result["message"]) == ("InputError", True)


def test_what_a_command_leaves_behind_is_ended(hosts, folder):
    body = "result['status'] = group.run(['sh', '-c', 'sleep 600 & exit 4'], check=False)"
    assert alone(hosts[0], folder, body).result()["status"] == 4
    assert eventually(lambda: not processes(hosts[0]))


@pytest.mark.slow
@pytest.mark.parametrize("how", ["killed", "failed"])
def test_commands_that_wait_for_a_lost_member_are_stopped(hosts, folder, how):
    def member(rank):
        script = "echo out of memory; exit 1" if (rank, how) == (1, "failed") else "echo waiting; sleep 600"
        return Member(
            hosts[rank], folder, f"group.run(['sh', '-c', {script!r}])", rank=rank, timeout=8, on_cue=True
        )

    members = together([member(rank) for rank in range(3)])
    victim = members.pop(1)
    if how == "killed":
        victim.says("waiting").kill()
    for result in results(members):
        assert result["error"] == "CommandError"
        why = (
            "has not answered"
            if how == "killed"
            else "failed: its command exited with status 1, after 'out of"
        )
        assert f"because rank 1 on node02 {why}" in result["message"]
    assert eventually(lambda: not any(processes(host) for host in hosts))


@pytest.mark.slow
@pytest.mark.parametrize(("failing", "words"), [(0, "same"), (1, "same"), (0, "own"), (1, "own")])
def test_a_failure_is_noticed_where_rank_0_runs_a_command_more(hosts, folder, failing, words):
    body = f"""
        if group.rank == 0:
            group.run(["true"])
        own = [group.rank] * {words == "own"}
        group.run(["sh", "-c", "[ $RANK = {failing} ] && exit 3; sleep 600", *own])
    """
    options = {"world_size": 2, "timeout": 14 if words == "own" else 3600, "on_cue": True}
    other = results(together([Member(hosts[n], folder, body, rank=n, **options) for n in (0, 1)]))[
        1 - failing
    ]
    assert f"stopped, because rank {failing} on node0{failing + 1} " in other["message"]


@pytest.mark.slow
@pytest.mark.parametrize("trouble", ["later-failure", "store-down"])
def test_a_quiet_command_is_not_stopped_without_cause(hosts, redis, trouble):
    quick = (
        "group.run(['true']); group.run(['false'])" if trouble == "later-failure" else "group.run(['true'])"
    )
    bodies = ["group.run(['sh', '-c', 'echo saving; sleep 8'])", quick]
    timeout = 60 if trouble == "later-failure" else 4
    options = {"world_size": 2, "timeout": timeout, "check_timeout": 10, "on_cue": True}
    slow, other = together([Member(hosts[n], redis.url, body, **options) for n, body in enumerate(bodies)])
    if trouble == "store-down":
        slow.says("saving")
        redis.signal("KILL")
        formed([slow, other])
    assert "error" not in slow.result()
