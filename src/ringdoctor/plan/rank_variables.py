"""The variables that tell a process its place in the job, as torchrun spells them."""

from ringdoctor.model.findings import Master


def rank_variables(
    *,
    world_size: int,
    local_world_size: int,
    rank: int | None = None,
    local_rank: int | None = None,
    node_rank: int | None = None,
    master: Master | None = None,
) -> dict[str, str]:
    """Return the variables for what is given. What is None is left for another launcher to set."""
    values = {
        "RANK": rank,
        "WORLD_SIZE": world_size,
        "LOCAL_RANK": local_rank,
        "LOCAL_WORLD_SIZE": local_world_size,
        "GROUP_RANK": node_rank,
        "NODE_RANK": node_rank,
        "MASTER_ADDR": master.addr if master else None,
        "MASTER_PORT": master.port if master else None,
    }
    return {name: str(value) for name, value in values.items() if value is not None}
