"""The settings that a plan can hold, and the values of each. A member of a group accepts no others.

None of them makes a process run a program, load a library of the sender's choosing, or open a file.
"""

import re

_NUMBER = r"-?[0-9]{1,9}"
_NAMES = r"[^\s\x00-\x1f/]{1,4096}"
_VALUES = {
    "GLOO_SOCKET_IFNAME": _NAMES,
    "MASTER_ADDR": r"[\w.:%-]{1,255}",
    "MASTER_PORT": r"[0-9]{1,5}",
    "NCCL_ALGO": "Ring",
    "NCCL_COMM_ID": None,
    "NCCL_GIN_TYPE": "0",
    "NCCL_HOSTID": r"[^\x00-\x1f]{1,300}",
    "NCCL_IB_ADDR_FAMILY": "AF_INET6?",
    "NCCL_IB_ADDR_RANGE": "",
    "NCCL_IB_DISABLE": "[01]",
    "NCCL_IB_GID_INDEX": _NUMBER,
    "NCCL_IB_HCA": f"|={_NAMES}",
    "NCCL_IB_PKEY": _NUMBER,
    "NCCL_IB_PKEY_VALUE": "-1",
    "NCCL_IB_QPS_PER_CONNECTION": _NUMBER,
    "NCCL_IB_ROCE_VERSION_NUM": "2",
    "NCCL_IB_SUBNET_AWARE_ROUTING": "1",
    "NCCL_MIN_CTAS": _NUMBER,
    "NCCL_MIN_NCHANNELS": _NUMBER,
    "NCCL_MNNVL_ENABLE": "0",
    "NCCL_NET": r"[\w -]{1,64}",
    "NCCL_NET_GDR_LEVEL": "LOC|PIX|PXB|PXN|PHB|SYS",
    "NCCL_NET_PLUGIN": r"libnccl-net\.so",  # what NCCL loads when it is unset
    "NCCL_NSOCKS_PERTHREAD": _NUMBER,
    "NCCL_NVLS_ENABLE": "0",
    "NCCL_P2P_DISABLE": "1",
    "NCCL_SOCKET_FAMILY": "AF_INET6?",
    "NCCL_SOCKET_IFNAME": f"=|={_NAMES}",
    "NCCL_SOCKET_NTHREADS": _NUMBER,
}
"""A pattern for each variable, or None for one that is only ever unset. Any of them may be unset."""


def is_derivable(name: str, value: str | None) -> bool:
    if name not in _VALUES:
        return False
    if value is None:
        return True
    pattern = _VALUES[name]
    return pattern is not None and re.fullmatch(pattern, value) is not None
