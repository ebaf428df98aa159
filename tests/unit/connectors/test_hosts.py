import pytest

from ringdoctor import InputError, check
from ringdoctor.connectors import hosts
from tests.support.cli import ringdoctor

THREE = ["node01", "node02", "gpu7"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("node[01-02],gpu7", THREE),
        (" node01, node02 gpu7,node01,", THREE),
        ("n[8-10,3]", ["n3", "n8", "n9", "n10"]),
        ("r[1-2]n[1-2].site", ["r1n1.site", "r1n2.site", "r2n1.site", "r2n2.site"]),
        ("me@10.0.0.[1-2],fd00::1,[fd00::2]", ["me@10.0.0.1", "me@10.0.0.2", "fd00::1", "fd00::2"]),
    ],
)
def test_ranges(text, expected):
    assert hosts.expand(text) == expected


@pytest.mark.parametrize(
    "text", ["-oProxyCommand=x", "a;b", "$(id)", "n[2-1]", "n[1-", "n[a]", "n[1-999999999]", "@all"]
)
def test_what_is_no_host_list(text):
    with pytest.raises(InputError):
        hosts.expand(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "text",
    [
        "node01\nnode02\ngpu7",
        "# the cluster\n\nnode01 slots=8 max_slots=8\n\tnode02\tslots = 8  # new\ngpu7\u00a0slots=8\n",
        "node01:8\nnode02:8\ngpu7:4\n",
        "node01\nnode01\nnode02\nnode02\ngpu7\n",
        'node[01-02] 8\n"gpu7"\n',
        "node01, node02, gpu7\n",
        'node01,8\n"node02";"8"\ngpu7, slots=8\n',
        "node01 slots=8,node02 slots=8;gpu7 slots=8\n",
        'node01,8.0\nnode02 8.0\n"gpu7";"8.00"\n',
        "node01:8.0\nnode02,+8\ngpu7,8.0E+00\n",
        "node01,8.0\nnode02,NaN\ngpu7,n/a\n",
        "node[01,02]:8,gpu7:8\n",
    ],
)
def test_host_files_as_people_save_them(tmp_path, text, end, encoding):
    (tmp_path / "hosts").write_bytes(text.replace("\n", end).encode(encoding))
    assert hosts.read_file(tmp_path / "hosts") == THREE


def test_a_count_without_its_host(tmp_path):
    (tmp_path / "hosts").write_text("node01,8\n,8\n")
    with pytest.raises(InputError, match="line 2: the count '8' has no host"):
        hosts.read_file(tmp_path / "hosts")


def test_what_looks_like_a_count_and_is_part_of_a_host(tmp_path):
    (tmp_path / "hosts").write_text("fd00::1:8\n[fd00::2]:8\n2201,2202\nn[1, 3] binding=user:0,1\n")
    assert hosts.read_file(tmp_path / "hosts") == ["fd00::1:8", "fd00::2", "2201", "2202", "n1", "n3"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "names no hosts"),
        (b"a\n10.0.0.2 node02\n", "line 2"),
        (b"\x7fELF\x02\x01", "line 1"),
        (b"a" * (5 << 20), "limit"),
    ],
    ids=["empty", "etc-hosts", "binary", "huge"],
)
def test_bad_host_files(tmp_path, content, message):
    (tmp_path / "hosts").write_bytes(content)
    with pytest.raises(InputError, match=message):
        hosts.read_file(tmp_path / "hosts")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--hostfile", "absent"], "No such file"),
        (["--hosts", ""], "names no hosts"),
        (["--via", "docker exec -i {host}"], "needs --hosts"),
        (["--hosts", "a,b", "--via", "docker exec -i a"], "{host}"),
        (["--hosts", "a", "--via", "no-such-program {host}"], "cannot run"),
        (["--hosts", "a", "--via", "sh -c '"], "cannot be split"),
        (["--env", "NCCL_DEBUG"], "NAME=VALUE"),
        (["--env", "A;B=1"], "not the name of a variable"),
        (["--master-addr", "node01:29500"], "--master-port"),
        (["--master-port", "70000"], "65535"),
        (["--timeout", "nan"], "timeout"),
        (["--ignore", "socket.blokced"], "socket.blocked"),
        (["--save", "absent/snapshot.json"], "does not exist"),
    ],
)
def test_bad_usage_exits_with_2(tmp_path, args, message):
    done = ringdoctor("check", *args, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


@pytest.mark.parametrize("options", [{"hosts": 5}, {"env": ["A=b"]}, {"timeout": "5"}, {"colective": "none"}])
def test_the_library_refuses_what_it_cannot_use(options):
    with pytest.raises(InputError, match=next(iter(options))):
        check(**options)
