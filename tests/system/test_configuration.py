"""ringdoctor.toml and [tool.ringdoctor]."""

import json
import os
import re
import subprocess
import sys

import pytest

from ringdoctor.model.errors import InputError
from ringdoctor.options.config_file import load
from ringdoctor.options.precedence import laid_over
from tests.support.cli import report_of, ringdoctor
from tests.support.needs import ROOT, need


def save(folder, text, name="ringdoctor.toml"):
    (folder / name).write_text(text)
    (folder / name).chmod(0o644)
    return folder / name


def test_a_named_cluster_is_reached_and_flags_win(lab, tmp_path):
    lab.wire(lab.add_hosts(2))
    (tmp_path / "sub").mkdir()
    (tmp_path / "hosts").write_text("node01\nnode02\n")
    text = f"""
        [tool.ringdoctor]
        collective = "none"
        env = {{ A = 1, B = "file" }}
        [tool.ringdoctor.clusters.lab]
        hostfile = "hosts"
        via = {json.dumps(lab.via)}
        setup = "export C=setup"
    """
    path = save(tmp_path, text, "pyproject.toml")
    show = ["--env", "B=flag", "--exec", "--", "sh", "-c", "echo $A $B $C"]
    done = ringdoctor("run", "--cluster", "lab", *show, cwd=tmp_path / "sub")
    assert sorted(done.stdout.splitlines()) == ["[node01 rank0] 1 flag setup", "[node02 rank1] 1 flag setup"]
    assert done.stderr.count(f"using {path}, cluster lab") == 1
    done = ringdoctor("check", "--cluster=lab", "--hosts=node02", "--format=json", cwd=tmp_path)
    assert report_of(done)["nodes"].keys() == {"node02"}


def test_lint_and_explain_take_its_options_and_run_nothing(tmp_path):
    save(tmp_path, 'hosts = "a"\nsetup = "touch ran"\nvia = "touch ran {host}"\nignore = ["env"]\n')
    save(tmp_path, "#!/bin/sh\nexport NCCL_SOCKET_IFNAMES=eth0\n", "job.sh")
    assert report_of(ringdoctor("lint", "--format=json", "--no-config", "job.sh", cwd=tmp_path))["findings"]
    assert not report_of(ringdoctor("lint", "--format=json", "job.sh", cwd=tmp_path))["findings"]
    assert "using" in ringdoctor("explain", "job.sh", cwd=tmp_path).stderr
    assert not (tmp_path / "ran").exists()


def test_a_batch_script_names_the_file_and_stays_in_its_allocation(tmp_path):
    path = save(
        tmp_path, 'cluster = "a"\nstall-timeout = 9\n[clusters.a]\nnodes = 3\npartition = "p"\ntime = 30\n'
    )
    script = ringdoctor("sbatch", cwd=tmp_path).stdout
    assert {"#SBATCH --nodes=3", "#SBATCH --partition=p", "#SBATCH --time=30"} <= set(script.splitlines())
    assert f"check --slurm --config={path} --cluster=a\n" in script
    assert "check --no-config\n" in ringdoctor("sbatch", "--no-config", cwd=tmp_path).stdout


def test_without_a_file_no_parser_is_loaded(tmp_path):
    save(tmp_path, 'not TOML, but it names "ringdoctor"', "pyproject.toml").chmod(0o666)
    argv = [sys.executable, "-X", "importtime", "-m", "ringdoctor", "sbatch"]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert not re.search("tomllib|tomli|config_file|precedence", done.stderr)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('host = "a"', "no option called 'host' here. Did you mean hosts"),
        ('[clusters.b]\nsetpu = ""', "cluster b: there is no option called 'setpu' here. Did you mean setup"),
        ("[clustres.a]", "Did you mean clusters"),
        ("clusters = { a = 1 }", "cluster a: this must be a table"),
        ('cluster = "x"\n[clusters.a]', "no cluster 'x'. It has: a"),
        ('timeout = "soon"', "timeout must be a number"),
        ("fix = true", "no option called 'fix'"),
        ("hosts = node01", r"not valid TOML: .*line 1"),
        ("a = " + "[" * 5000, "not valid TOML"),
        ("#" * (2 << 20), "larger than 1 MiB"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(save(tmp_path, text), None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_documented_file_is_read_as_any_editor_saves_it(tmp_path, encoding):
    text = re.search(r"```toml\n(.*?)```", (ROOT / "docs/configuration.md").read_text(), re.DOTALL)[1]
    path = save(tmp_path, "")
    path.write_text(text, encoding, newline="\r\n")
    options = load(path, None).options
    assert (options["hosts"], options["env"]) == ("node[01-04]", {"NCCL_DEBUG": "WARN"})
    assert load(path, "big").options["env"] == {"NCCL_DEBUG": "WARN", "OMP_NUM_THREADS": "8"}


@pytest.mark.parametrize(
    ("owner", "mode", "message"),
    [((4321, 0), 0o644, "another user"), ((0, 4321), 0o664, "can write"), ((0, 0), 0o646, "can write")],
)
def test_a_file_that_others_control_is_refused(tmp_path, owner, mode, message):
    need(os.geteuid() == 0, "giving a file away needs root")
    path = save(tmp_path, "")
    os.chown(path, *owner)
    path.chmod(mode)
    with pytest.raises(InputError, match=message):
        load(path, None)


@pytest.mark.parametrize(
    ("file", "flags", "kept"),
    [
        ({"hosts": "a", "via": "v"}, {"hostfile": "f"}, {"via"}),
        ({"hosts": "a", "setup": "s"}, {"via": "v"}, {"hosts", "setup"}),
        ({"hosts": "a", "via": "v", "setup": "s"}, {"local": True}, {"setup"}),
        ({"hosts": "a"}, {"slurm": True}, set()),
        ({"nodes": 2, "partition": "p"}, {"nodes": 4}, {"partition"}),
        ({"nodes": 2, "partition": "p", "srun_args": "-l"}, {"jobid": 7}, {"srun_args"}),
        ({"kubernetes": "a=b", "namespace": "n"}, {"ray": "auto"}, set()),
    ],
)
def test_flags_that_choose_nodes_replace_the_files_choice(file, flags, kept):
    assert laid_over(file, flags) == {name: file[name] for name in kept} | flags
