import pytest

from ringdoctor import InputError
from ringdoctor.connectors import runtime_env


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text", ['{\r\n\t"env_vars": {"A": "1"}\r\n}', "# mine\r\nenv_vars:\r\n  A: '1'\r\n"]
)
def test_a_file_as_people_save_it(tmp_path, text, encoding):
    (tmp_path / "env").write_bytes(text.encode(encoding))
    assert runtime_env.read(tmp_path / "env") == {"env_vars": {"A": "1"}}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("{env_vars: {NCCL_IB_DISABLE: 1}}", "quotes around that of NCCL_IB_DISABLE"),
        ("{env_vars: [A]}", "must map names"),
        ('{"pip": [', "not valid JSON or YAML"),
        ("no-such-file", "cannot read"),
        ("/dev/null", "must be a mapping"),
        ("/dev/zero", "larger than 1 MiB"),
    ],
)
def test_what_cannot_be_used(given, message):
    with pytest.raises(InputError, match=message):
        runtime_env.read(given)
