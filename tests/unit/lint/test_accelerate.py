"""What lint says that accelerate refuses in its configuration, against the real accelerate."""

import json
import subprocess

import pytest

from tests.support.lint import found
from tests.support.needs import cached, need

pytestmark = pytest.mark.slow

HEAD = "compute_environment: LOCAL_MACHINE\nnum_processes: 2\n"
ENDINGS = [
    "distributed_type: MULTI_GPU",
    "distributed_type: MULTIGPU",
    "distributed_type: FSDP\nfsdp_config: {offload_params: true}",
    "distributed_type: FSDP\nnum_machine: 1",
    "distributed_type: DEEPSPEED\nzero_stage: 2",
    "distributed_type: DEEPSPEED\ndeepspeed_config: {zero_stage: 2}",
    "distributed_type: MULTI_GPU\nfp16: true\ndynamo_backend: 'NO'",
]
LOADS = """
import json, sys
from accelerate.commands.config.config_args import load_config_from_file
def is_refused(path):
    try:
        load_config_from_file(path)
    except ValueError:
        return True
    return False
print(json.dumps([is_refused(path) for path in sys.argv[1:]]))
"""


def test_lint_objects_to_what_accelerate_refuses(tmp_path):
    need(cached("launchers/ready").exists(), "accelerate is not installed; scripts/setup-launchers does that")
    paths = [tmp_path / f"{number}.yaml" for number in range(len(ENDINGS))]
    for path, ending in zip(paths, ENDINGS, strict=True):
        path.write_text(f"{HEAD}{ending}\n")
    said = subprocess.check_output([cached("launchers/bin/python"), "-c", LOADS, *paths], text=True)
    refused = json.loads(said.splitlines()[-1])
    assert set(refused) == {True, False}
    assert [bool(found(path.read_text(), path.name)) for path in paths] == refused


@pytest.mark.parametrize(
    "line", ["mixed_precision: no", "mixed_precision: 'no'", "dynamo_backend: no", "downcast_bf16: no"]
)
def test_lint_objects_to_a_no_at_which_the_launch_stops(tmp_path, line):
    need(cached("launchers/ready").exists(), "accelerate is not installed; scripts/setup-launchers does that")
    text = f"compute_environment: LOCAL_MACHINE\nnum_processes: 1\ndistributed_type: 'NO'\n{line}\n"
    (tmp_path / "config.yaml").write_text(text)
    (tmp_path / "t.py").touch()
    launch = [cached("launchers/bin/python"), "-m", "accelerate.commands.launch", "--config_file=config.yaml"]
    done = subprocess.run([*launch, "t.py"], cwd=tmp_path, capture_output=True, text=True)
    assert bool(found(text, "config.yaml")) == ("'bool' object" in done.stderr) == bool(done.returncode)
