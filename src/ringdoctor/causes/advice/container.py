"""Advice on what a container's definition lacks, by engine and by what is missing."""

ADD = {
    "docker": {
        "shared memory": "Add --shm-size=16g or --ipc=host.",
        "devices": "Add --device=/dev/infiniband --ulimit memlock=-1.",
        "memlock": "Add --ulimit memlock=-1.",
        "network": "Add --network=host.",
    },
    "Compose": {
        "shared memory": "Add shm_size: 16g or ipc: host.",
        "devices": "Add devices: [/dev/infiniband] and ulimits: {memlock: -1}.",
        "memlock": "Add ulimits: {memlock: -1}.",
        "network": "Add network_mode: host.",
    },
    "Kubernetes": {
        "shared memory": "Mount an emptyDir with medium: Memory at /dev/shm, unless the cluster adds one.",
        "devices": "Ask for the cluster's RDMA or EFA resource under limits, unless the cluster adds it.",
        "memlock": "Add the capability IPC_LOCK, unless the nodes' runtime lifts the limit.",
    },
}
