"""Which failures reach a member's command. The store is a real folder."""

from contextlib import ExitStack, closing

import pytest

from ringdoctor import CommandError
from ringdoctor.connectors.peers.rank_assignment import MemberInfo, assign_ranks
from ringdoctor.connectors.stores import open_store
from ringdoctor.inprocess.heartbeat import Failure, PeerHeartbeat
from tests.support.labs import eventually

FAILED = "rank 1 on b failed"


@pytest.fixture
def watch(tmp_path):
    def start(name, among="ab", silence=600):
        placements = assign_ranks({each: MemberInfo(world_size=len(among), hostname=each) for each in among})
        return stack.enter_context(
            closing(PeerHeartbeat(open_store(tmp_path, "run"), placements[name], silence))
        )

    with ExitStack() as stack:
        yield start


def play(watch, commands):
    """A command that ends in `!` fails, and one that ends in `...` is still running."""
    for command in commands.split():
        watch.starting([command.rstrip("!.")])
        if not command.endswith("..."):
            watch.finished("failed" if command.endswith("!") else None)


@pytest.mark.parametrize(
    ("mine", "theirs", "error", "expected"),
    [
        ("train0...", "train1!", None, Failure(FAILED)),
        ("fetch train...", "train!", None, Failure(FAILED)),
        ("train...", "fetch train!", None, Failure(FAILED)),
        ("train0...", "fetch train1!", CommandError(""), Failure(FAILED, grace=600)),
        ("fetch fetch train0...", "train1!", CommandError(""), Failure(FAILED, grace=600)),
        ("fetch train...", "", KeyError(), Failure("rank 1 on b left with KeyError", grace=600)),
        ("train! train...", "train! train...", None, None),
        ("train...", "train train!", None, None),
        ("train! upload...", "train!", None, None),
        ("train upload...", "train", None, None),
    ],
)
def test_a_failure_reaches_the_commands_that_may_wait_for_it(watch, mine, theirs, error, expected):
    other = watch("b")
    play(other, theirs)
    if error:
        other.leaving(error)
    other.close()
    own = watch("a")
    play(own, mine)
    if expected:
        assert eventually(lambda: own.failure() == expected), own.failure()
    else:
        own.close()  # after one more look at the store
        assert own.failure() is None


def test_a_member_that_was_only_cut_off_from_the_store_is_cleared(watch):
    own = watch("a", silence=0.4)
    play(own, "fetch train...")
    assert "rank 1" in eventually(own.failure).why
    watch("b", silence=2)
    assert eventually(lambda: own.failure() is None)


def test_a_member_whose_watcher_has_left_is_still_watched(watch):
    watch("c", among="abc").close()
    own = watch("a", among="abc", silence=0.4)
    assert eventually(own.failure).why.startswith("rank 1 ")
