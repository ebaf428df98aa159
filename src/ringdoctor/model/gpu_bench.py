"""What `bench --gpus` and `bench --soak` measured."""

from typing import Annotated, Literal

from msgspec import Meta, field

from ringdoctor.model.bench import Transfer
from ringdoctor.model.record import Record

Test = Literal["matrix", "memory", "host", "peer"]
Step = Literal["start", "matrix", "memory", "host", "peer"]
Figure = Annotated[float, Meta(ge=0, le=1e24)]


class Load(Record):
    """Holds the median of each of a GPU's sensors during the matrix products."""

    clock: int | None = None
    """MHz."""
    temperature: int | None = None
    power: int | None = None
    """Milliwatts, as is `power_limit`."""
    power_limit: int | None = None
    lanes: int | None = None
    generation: int | None = None
    """Of its PCIe link, as is `lanes`."""
    processes: int | None = None
    """Those on the GPU, the test's own included."""
    throttled: dict[str, Figure] = {}
    """For each reason, the share of the time for which it held the clock down."""


class GpuTest(Record):
    """Holds one GPU's results in one round."""

    node: str
    index: int
    again: bool = False
    """It repeats a suspect's test, in a new process."""
    rates: dict[Test, Figure] = {}
    """Operations per second for `matrix`, and otherwise bytes per second."""
    wrong: dict[Test, int] = {}
    """Products that differed from the first for `matrix`, and otherwise 8-byte words."""
    side: int = 0
    """Of the square matrices."""
    compared: int = 0
    """How many products were compared with the first."""
    tested: int = 0
    """The bytes of memory that held the patterns."""
    peer: int | None = None
    """The index of the GPU that it copied to."""
    load: Load = field(default_factory=Load)
    errors: dict[str, int] = {}
    """The rise in `corrected` and `uncorrected` ECC errors, and in `remapped` rows."""
    failed: dict[Step, str] = {}
    hung: Step | None = None


class Interval(Record):
    """Holds one part of a soak."""

    end: Figure
    """Seconds since the soak began."""
    gpus: list[GpuTest] = []
    transfers: list[Transfer] = []
