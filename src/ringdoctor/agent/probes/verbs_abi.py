"""The structures and constants of `infiniband/verbs.h` that a reliable write needs, on 64-bit Linux.

Each class is named in C by `ibv_` and its `tag`. Those that the library allocates stop after the last field
that is read here.
"""

from __future__ import annotations

from ctypes import Structure, c_int, c_size_t, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from typing import Any

CONSTANTS = {
    "ACCESS_LOCAL_WRITE": 1,
    "ACCESS_REMOTE_WRITE": 2,
    "LINK_LAYER_ETHERNET": 2,
    "QPF_GRH_REQUIRED": 1,
    "QPT_RC": 2,
    "QPS_INIT": 1,
    "QPS_RTR": 2,
    "QPS_RTS": 3,
    "SEND_SIGNALED": 2,
    "WR_RDMA_WRITE": 0,
    "QP_STATE": 1 << 0,
    "QP_ACCESS_FLAGS": 1 << 3,
    "QP_PKEY_INDEX": 1 << 4,
    "QP_PORT": 1 << 5,
    "QP_AV": 1 << 7,
    "QP_PATH_MTU": 1 << 8,
    "QP_TIMEOUT": 1 << 9,
    "QP_RETRY_CNT": 1 << 10,
    "QP_RNR_RETRY": 1 << 11,
    "QP_RQ_PSN": 1 << 12,
    "QP_MAX_QP_RD_ATOMIC": 1 << 13,
    "QP_MIN_RNR_TIMER": 1 << 15,
    "QP_SQ_PSN": 1 << 16,
    "QP_MAX_DEST_RD_ATOMIC": 1 << 17,
    "QP_DEST_QPN": 1 << 20,
}
RawGid = c_uint64 * 2  # not bytes: the union in C is aligned to 8


def flags(names: str) -> int:
    return sum(CONSTANTS[name] for name in names.split())


def _of(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Operations(Structure):
    """Mirrors `struct ibv_context_ops`, through which the inline functions of C post and poll."""

    tag = "context_ops"
    _fields_ = [
        ("_before", c_void_p * 11),
        ("poll_cq", c_void_p),
        ("_between", c_void_p * 13),
        ("post_send", c_void_p),
    ]


class Context(Structure):
    """Mirrors `struct ibv_context`."""

    tag = "context"
    _fields_ = [("device", c_void_p), ("ops", Operations)]


class PortAttributes(Structure):
    """Mirrors `struct ibv_port_attr`."""

    tag = "port_attr"
    _fields_ = [
        *_of(c_int, "state max_mtu active_mtu gid_tbl_len"),
        *_of(c_uint32, "port_cap_flags max_msg_sz bad_pkey_cntr qkey_viol_cntr"),
        *_of(c_uint16, "pkey_tbl_len lid sm_lid"),
        *_of(c_uint8, "lmc max_vl_num sm_sl subnet_timeout init_type_reply"),
        *_of(c_uint8, "active_width active_speed phys_state link_layer flags"),
        ("_growth", c_uint8 * 128),
    ]


class Region(Structure):
    """Mirrors `struct ibv_mr`."""

    tag = "mr"
    _fields_ = [*_of(c_void_p, "context pd addr"), ("length", c_size_t), *_of(c_uint32, "handle lkey rkey")]


class QueuePair(Structure):
    """Mirrors `struct ibv_qp`."""

    tag = "qp"
    _fields_ = [*_of(c_void_p, "context qp_context pd send_cq recv_cq srq"), *_of(c_uint32, "handle qp_num")]


class Capacity(Structure):
    """Mirrors `struct ibv_qp_cap`."""

    tag = "qp_cap"
    _fields_ = _of(c_uint32, "max_send_wr max_recv_wr max_send_sge max_recv_sge max_inline_data")


class NewQueuePair(Structure):
    """Mirrors `struct ibv_qp_init_attr`."""

    tag = "qp_init_attr"
    _fields_ = [
        *_of(c_void_p, "qp_context send_cq recv_cq srq"),
        ("cap", Capacity),
        *_of(c_int, "qp_type sq_sig_all"),
    ]


class Route(Structure):
    """Mirrors `struct ibv_global_route`."""

    tag = "global_route"
    _fields_ = [
        ("dgid", RawGid),
        ("flow_label", c_uint32),
        *_of(c_uint8, "sgid_index hop_limit traffic_class"),
    ]


class Address(Structure):
    """Mirrors `struct ibv_ah_attr`."""

    tag = "ah_attr"
    _fields_ = [
        ("grh", Route),
        ("dlid", c_uint16),
        *_of(c_uint8, "sl src_path_bits static_rate is_global port_num"),
    ]


class Transition(Structure):
    """Mirrors `struct ibv_qp_attr`."""

    tag = "qp_attr"
    _fields_ = [
        *_of(c_int, "qp_state cur_qp_state path_mtu path_mig_state"),
        *_of(c_uint32, "qkey rq_psn sq_psn dest_qp_num qp_access_flags"),
        ("cap", Capacity),
        *_of(Address, "ah_attr alt_ah_attr"),
        *_of(c_uint16, "pkey_index alt_pkey_index"),
        *_of(c_uint8, "en_sqd_async_notify sq_draining max_rd_atomic max_dest_rd_atomic min_rnr_timer"),
        *_of(c_uint8, "port_num timeout retry_cnt rnr_retry alt_port_num alt_timeout"),
        ("rate_limit", c_uint32),
    ]


class Span(Structure):
    """Mirrors `struct ibv_sge`."""

    tag = "sge"
    _fields_ = [("addr", c_uint64), *_of(c_uint32, "length lkey")]


class Request(Structure):
    """Mirrors `struct ibv_send_wr`. `remote_addr` and `rkey` are those of `wr.rdma`."""

    tag = "send_wr"
    _fields_ = [
        ("wr_id", c_uint64),
        *_of(c_void_p, "next sg_list"),
        *_of(c_int, "num_sge opcode"),
        *_of(c_uint32, "send_flags imm_data"),
        ("remote_addr", c_uint64),
        ("rkey", c_uint32),
        ("_unions", c_uint8 * 76),
    ]


class Completion(Structure):
    """Mirrors `struct ibv_wc`."""

    tag = "wc"
    _fields_ = [
        ("wr_id", c_uint64),
        *_of(c_int, "status opcode"),
        *_of(c_uint32, "vendor_err byte_len imm_data qp_num src_qp wc_flags"),
        *_of(c_uint16, "pkey_index slid"),
        *_of(c_uint8, "sl dlid_path_bits"),
    ]
