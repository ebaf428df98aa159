"""libibverbs through ctypes. It runs only in children, whose end frees whatever was opened."""

from __future__ import annotations

import ctypes
import errno
import mmap
import os
from ctypes import POINTER, addressof, byref, c_char_p, c_int, c_size_t, c_uint8, c_uint64, c_void_p
from typing import Any

from ..runtime.core import Agent
from . import verbs_abi as abi
from .verbs_abi import flags

_DESTRUCTORS = {"reg_mr": "dereg_mr", "create_cq": "destroy_cq", "create_qp": "destroy_qp"}
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "get_device_list": (c_void_p, c_void_p),
    "get_device_name": (c_char_p, c_void_p),
    "open_device": (c_void_p, c_void_p),
    "query_port": (c_int, c_void_p, c_uint8, c_void_p),
    "query_gid": (c_int, c_void_p, c_uint8, c_int, c_void_p),
    "alloc_pd": (c_void_p, c_void_p),
    "reg_mr": (c_void_p, c_void_p, c_void_p, c_size_t, c_int),
    "reg_dmabuf_mr": (c_void_p, c_void_p, c_uint64, c_size_t, c_uint64, c_int, c_int),
    "create_cq": (c_void_p, c_void_p, c_int, c_void_p, c_void_p, c_int),
    "create_qp": (c_void_p, c_void_p, c_void_p),
    "modify_qp": (c_int, c_void_p, c_void_p, c_int),
    **dict.fromkeys(_DESTRUCTORS.values(), (c_int, c_void_p)),
    "wc_status_str": (c_char_p, c_int),
}
# A write is given up after about 3 s. Seven retries would mean "for ever" to Soft-RoCE.
_ACK_EXPONENT, _RETRIES = 17, 5


class VerbsError(OSError):
    """Says which call of libibverbs failed, and why."""

    def __str__(self) -> str:
        return f"{self.strerror}: {os.strerror(self.errno or errno.EIO)}"


class Library:
    """Calls a libibverbs through ctypes, and frees what was made with it."""

    def __init__(self, path: str) -> None:
        self._library = ctypes.CDLL(path, use_errno=True)
        self._open: dict[str, Device] = {}
        self._made: list[tuple[str, int]] = []

    def call(self, name: str, *args: Any) -> Any:
        function = getattr(self._library, f"ibv_{name}")
        if function.argtypes is None:
            function.restype, *function.argtypes = _SIGNATURES[name]
        ctypes.set_errno(0)
        result = function(*args)
        if function.restype is c_int and result:
            raise VerbsError(result if result > 0 else ctypes.get_errno(), f"ibv_{name}")
        if result is None:
            raise VerbsError(ctypes.get_errno(), f"ibv_{name}")
        if name in _DESTRUCTORS:
            self._made.append((_DESTRUCTORS[name], result))
        return result

    def sweep(self) -> None:
        """Free every queue and registration. The devices stay open."""
        while self._made:
            self.call(*self._made.pop())

    def close(self) -> None:
        """The kernel frees the rest when the process ends."""

    def listed(self) -> dict[str, int]:
        count = c_int()
        try:
            devices = ctypes.cast(self.call("get_device_list", byref(count)), POINTER(c_void_p))
        except VerbsError:  # the kernel offers no verbs
            return {}
        return {
            os.fsdecode(self.call("get_device_name", device)): device for device in devices[: count.value]
        }

    def device(self, name: str) -> Device:
        if name not in self._open:
            handle = self.listed().get(name)
            if handle is None:
                raise VerbsError(errno.ENODEV, name)
            self._open[name] = Device(self, self.call("open_device", handle))
        return self._open[name]


class Device:
    """Holds an open adapter and its protection domain."""

    def __init__(self, library: Library, context: int) -> None:
        self.call, self.context = library.call, context
        self.domain = self.call("alloc_pd", context)
        table = abi.Context.from_address(context).ops
        self.post = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p)(table.post_send)
        self.poll = ctypes.CFUNCTYPE(c_int, c_void_p, c_int, c_void_p)(table.poll_cq)

    def takes_dmabuf(self) -> bool:
        """NCCL's own test: with a bad descriptor, any complaint but "unsupported" means yes."""
        try:
            self.call("reg_dmabuf_mr", self.domain, 0, 0, 0, -1, 0)
        except AttributeError:
            return False
        except VerbsError as error:
            return error.errno not in (errno.EOPNOTSUPP, errno.EPROTONOSUPPORT)
        return True

    def gid(self, port: int, index: int) -> bytes:
        raw = abi.RawGid()
        self.call("query_gid", self.context, port, index, raw)
        return bytes(raw)


class Buffer:
    """Holds memory that is registered with an adapter."""

    def __init__(self, device: Device, size: int) -> None:
        self.memory = mmap.mmap(-1, size)
        self.address = addressof(ctypes.c_char.from_buffer(self.memory))
        access = flags("ACCESS_LOCAL_WRITE ACCESS_REMOTE_WRITE")
        self.region = abi.Region.from_address(
            device.call("reg_mr", device.domain, self.address, size, access)
        )


class Connection:
    """Holds one end of a reliable connection, addressed as NCCL does it (`ncclIbRtrQp`)."""

    def __init__(self, device: Device, port: int, gid_index: int, pkey_index: int, sets_grh: bool) -> None:
        self._device, self._port, self._gid_index = device, port, gid_index
        state = abi.PortAttributes()
        device.call("query_port", device.context, port, byref(state))
        self._ethernet = state.link_layer == flags("LINK_LAYER_ETHERNET")
        self._needs_grh, self._sets_grh = bool(state.flags & flags("QPF_GRH_REQUIRED")), sets_grh
        if not self._ethernet:  # the second GID holds the LID for routers, where there are any
            self._gid_index = int(state.gid_tbl_len > 1 and any(device.gid(port, 1)[4:6]))
        self._gid = device.gid(port, self._gid_index)
        self._queue = device.call("create_cq", device.context, 4, None, None, 0)
        wish = abi.NewQueuePair(
            send_cq=self._queue, recv_cq=self._queue, cap=abi.Capacity(2, 1, 1, 1), qp_type=flags("QPT_RC")
        )
        self._pair = device.call("create_qp", device.domain, byref(wish))
        self._move(
            "QPS_INIT",
            "QP_PKEY_INDEX QP_PORT QP_ACCESS_FLAGS",
            pkey_index=pkey_index,
            port_num=port,
            qp_access_flags=flags("ACCESS_REMOTE_WRITE"),
        )
        self.card = {
            "number": abi.QueuePair.from_address(self._pair).qp_num,
            "lid": state.lid,
            "gid": self._gid.hex(),
            "mtu": 128 << state.active_mtu,
        }
        """What the other end must know."""

    def connect(self, peer: dict[str, Any], mtu: int, level: int, traffic_class: int) -> None:
        gid = bytes.fromhex(peer["gid"])
        address = abi.Address(port_num=self._port, sl=level, dlid=peer["lid"])
        is_routed = gid[6:8] != self._gid[6:8]
        if self._needs_grh and not (self._ethernet or is_routed or self._sets_grh):
            raise RuntimeError("the port requires a global route header, which NCCL sends only from 2.30.7")
        if self._ethernet or is_routed or self._needs_grh:
            address.is_global = 1
            address.grh = abi.Route(abi.RawGid.from_buffer_copy(gid), 0, self._gid_index, 255, traffic_class)
        if self._ethernet:
            address.dlid = 0
        elif is_routed:
            address.dlid = int.from_bytes(gid[4:6], "big") or peer["lid"]
        self._move(
            "QPS_RTR",
            "QP_AV QP_PATH_MTU QP_DEST_QPN QP_RQ_PSN QP_MAX_DEST_RD_ATOMIC QP_MIN_RNR_TIMER",
            ah_attr=address,
            path_mtu=(mtu >> 8).bit_length(),
            dest_qp_num=peer["number"],
            max_dest_rd_atomic=1,
            min_rnr_timer=12,
        )
        self._move(
            "QPS_RTS",
            "QP_TIMEOUT QP_RETRY_CNT QP_RNR_RETRY QP_SQ_PSN QP_MAX_QP_RD_ATOMIC",
            timeout=_ACK_EXPONENT,
            retry_cnt=_RETRIES,
            rnr_retry=6,
            max_rd_atomic=1,
        )

    def write(self, source: Buffer, size: int, address: int, key: int) -> None:
        span = abi.Span(source.address, size, source.region.lkey)
        request = abi.Request(
            sg_list=addressof(span),
            num_sge=1,
            opcode=flags("WR_RDMA_WRITE"),
            send_flags=flags("SEND_SIGNALED"),
            remote_addr=address,
            rkey=key,
        )
        status = self._device.post(self._pair, byref(request), byref(c_void_p()))
        if status:
            raise VerbsError(status, "ibv_post_send")

    def completed(self) -> bool:
        """Whether the write is through. Raises if it failed."""
        result = abi.Completion()
        count = self._device.poll(self._queue, 1, byref(result))
        if count < 0:
            raise VerbsError(errno.EIO, "ibv_poll_cq")
        if count and result.status:
            meaning = self._device.call("wc_status_str", result.status).decode()
            raise RuntimeError(f"{meaning} (status {result.status})")
        return bool(count)

    def _move(self, state: str, mask: str, **values: Any) -> None:
        transition = abi.Transition(qp_state=flags(state), **values)
        self._device.call("modify_qp", self._pair, byref(transition), flags(f"QP_STATE {mask}"))


def devices(agent: Agent, path: str, look: bool) -> dict[str, Any] | None:
    """Load the library, and if `look`, open each device that it lists."""
    library = Library(path)
    if not look:
        return None
    found: dict[str, Any] = {}
    for name in library.listed():
        try:
            found[name] = {"listed": True, "dmabuf": library.device(name).takes_dmabuf()}
        except VerbsError as error:
            found[name] = {"listed": True, "open_error": str(error)}
    return found
