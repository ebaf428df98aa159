"""A command that does not exist."""

import pytest

from tests.support.cli import ringdoctor


@pytest.mark.parametrize(
    ("typed", "hint"), [("atach", "Did you mean 'attach'?"), ("xyzzy", "No such command")]
)
def test_the_nearest_command_is_suggested(typed, hint):
    done = ringdoctor(typed)
    assert (done.returncode, hint in done.stderr) == (2, True)
