"""Where a job runs, as far as that changes what its user should do."""

from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:  # `explain` starts sooner without the model of a cluster
    from ringdoctor.model.snapshot import Snapshot

NO_CONTAINER = "host"
Fabric = Literal["efa", "slingshot"]
"""The fabrics that NCCL reaches only through a plugin."""


class Platform(NamedTuple):
    """What advice has to fit. None means unknown, and the advice then covers the common cases."""

    launcher: str | None = None
    """As in a snapshot: `ssh`, `slurm`, `ray`, `kubernetes` and so on."""
    container: str | None = None
    """`docker`, `podman`, `kubernetes`, `apptainer`, `enroot`, or NO_CONTAINER."""
    distribution: str | None = None
    """The ID in /etc/os-release."""
    gpu_vendor: str | None = None
    """`nvidia` or `amd`."""
    fabric: Fabric | None = None

    @classmethod
    def of_node(cls, snapshot: "Snapshot", node: str) -> "Platform":
        """Return what a snapshot shows of one of its nodes."""
        facts = snapshot.facts[node]
        return cls(
            launcher=snapshot.launcher,
            container="kubernetes" if snapshot.launcher == "kubernetes" else facts.container or NO_CONTAINER,
            distribution=facts.distribution,
            fabric="slingshot" if facts.rdma and facts.rdma.slingshot else None,
        )

    @property
    def in_pod(self) -> bool:
        return "kubernetes" in (self.launcher, self.container)

    @property
    def engine(self) -> str | None:
        """The program whose `run` started the container, if it takes Docker's options."""
        return self.container if self.container in ("docker", "podman") else None


UNKNOWN = Platform()
