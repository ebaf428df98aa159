"""The variables that turn on the Flight Recorder, by torch's release."""

import pytest

from ringdoctor.launch.plans import Place, _recording
from ringdoctor.model.facts import Facts, Software

NEW, OLD = "TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE"


@pytest.mark.parametrize(
    ("torch", "own", "sizes"),
    [
        ("2.7.1", {}, {OLD: "2000"}),
        ("2.8.0+cu128", {}, {NEW: "2000", OLD: "2000"}),
        ("2.10.0", {NEW: "50"}, {OLD: "50"}),
        ("2.10.0", {NEW: "0"}, {OLD: "0"}),
        ("2.10.0", {OLD: "50"}, {}),
        ("2.11.0", {}, {NEW: "2000"}),
    ],
)
def test_the_buffer_is_sized_under_every_name_that_torch_needs(torch, own, sizes):
    wanted = _recording(Place("node01", "/spool", [0]), Facts("node01", software=Software(torch)), own)
    assert {name: value for name, value in wanted.items() if name in (NEW, OLD)} == sizes
