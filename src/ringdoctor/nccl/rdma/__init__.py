"""Which network, plugin, ports, GIDs and partition keys NCCL takes."""
