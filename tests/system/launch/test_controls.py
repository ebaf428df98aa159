import pytest

from ringdoctor.launch.console import Console


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        (b"a\x07b\x08c\x0ed\x05e\x7f", b"abcde"),
        ("a\x9b2Jb\x9d0;title\x9cc\u202e".encode(), b"a2Jb0;titlec"),
        (b"a\x9b2Jb\xc2\x07\x9bc", b"a2Jb\xc2c"),
        (b"a\x1b\x07[2Jb\x1b]0;title\x07c\x1b[2Jd", b"a[2Jbcd"),
        ("\x1b[1;32m损失 ě █\x1b[0m\tok".encode(), "\x1b[1;32m损失 ě █\x1b[0m\tok".encode()),
        (b"caf\xe9", b"caf\xe9"),
    ],
)
def test_a_jobs_line_keeps_only_its_text_and_colours(written, shown, capsysbinary):
    Console().lines(written + b"\n", from_stderr=False)
    assert capsysbinary.readouterr().out == shown + b"\n"
