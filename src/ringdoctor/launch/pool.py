"""Which nodes run the job, and which wait in reserve."""

from collections.abc import Sequence

from ringdoctor.model.errors import InputError
from ringdoctor.model.names import count


class Pool:
    """Keeps the number of the job's nodes constant. A spare takes the place of the node that it replaces."""

    def __init__(self, nodes: Sequence[str], spares: int) -> None:
        if spares >= len(nodes):
            raise InputError(
                f"--spares {spares} leaves no node for the job: the spares are the last of the "
                f"{count(len(nodes), 'node')} given"
            )
        size = len(nodes) - spares
        self.active, self.spares = list(nodes[:size]), list(nodes[size:])
        self.suspects: list[str] = []
        """Replaced after a failure of the job. They return only where it could not go on without them."""
        self.unfit: list[str] = []
        """They have failed a check, and never return."""

    def replace_suspect(self, node: str) -> str | None:
        """Return the spare that takes the node's place. Without one the node stays."""
        if not self.spares:
            return None
        self.suspects.append(node)
        return self._put(self.spares.pop(0), node)

    def can_replace(self, nodes: Sequence[str]) -> bool:
        reserve = {*self.spares, *self.suspects}.difference(nodes)
        return len(reserve) >= len(set(nodes).intersection(self.active))

    def remove(self, nodes: Sequence[str]) -> dict[str, str | None]:
        """Leave out unfit nodes, and return who takes the place of each. Ask `can_replace` first."""
        self.unfit += nodes
        self.spares = [node for node in self.spares if node not in nodes]
        self.suspects = [node for node in self.suspects if node not in nodes]
        successors: dict[str, str | None] = dict.fromkeys(nodes)
        for node in [node for node in self.active if node in nodes]:
            successors[node] = self._put((self.spares or self.suspects).pop(0), node)
        return successors

    def _put(self, new: str, old: str) -> str:
        self.active[self.active.index(old)] = new
        return new
