"""What NCCL, RCCL, the network plugins and libibverbs print."""

from ringdoctor.messages.kinds import Kind

_VERSION = r"(?P<version>\d{1,2}\.\d{1,3}\.\d{1,3})"
_PEER = r"(?P<address>[\w.:%*-]{1,120})(?:<(?P<port>[\w.*]{1,8})>)?"
_WHY = (
    r"(?P<why>Connection refused|Connection timed out|No route to host|Network is unreachable|Invalid "
    r"argument"
    r"|Software caused connection abort|Permission denied|Operation not permitted|Connection reset by peer"
    r"|Cannot assign requested address|Host is down|Address family not supported)"
)
# torch and XLA repeat NCCL's last warning without its prefix.
_WARN = r"(?:WARN |^|Last error: ?|unrelated\) ')"
_CUDA_FAILS = r":\d{1,5} (?:\(\w{1,60}\) )?NCCL WARN (?:Cuda|HIP) failure(?! \d{0,3} ?'out of memory)"
_RANKS = r"rank (?P<rank>\d{1,7}) nranks (?P<ranks>\d{1,7})"
_STEP = r"(?P<step>Init START|Init COMPLETE|Destroy COMPLETE|Abort COMPLETE)"

FACTS = {
    Kind.VERSION: [
        rf"(?<!, )NCCL version {_VERSION}(?:\+cuda(?P<cuda>\d\d?)\.|[+a-z-]|\s{{0,9}}$| compiled)",
        rf"RCCL version ?:? {_VERSION}",
    ],
    Kind.VERSION_MENTIONED: [rf", NCCL version {_VERSION}", rf" is using nccl=={_VERSION}"],
    Kind.BOOTSTRAP: [
        r"Bootstrap ?: Using ?(?:\[0\])?(?P<endpoint>[^\s<]{1,160})",
        r"; OOB (?P<endpoint>[^\s<]{1,160})",
    ],
    Kind.SOCKETS: [
        r"NET/Socket ?: Using ?(?P<list>\[0\].{1,2000})",
        r"NET : Using interface (?P<list>\S{1,160})",
    ],
    Kind.ADAPTERS: [r"NET/IB\w{0,8} ?: Using ?(?P<list>\[0\][^;]{1,2000})"],
    Kind.ADAPTER_SPEED: [r"Made virtual device \[\d{1,3}\] name=\S{1,80} speed=(?P<speed>\d{4,8})"],
    Kind.NETWORK: [r"Using network (?P<name>[A-Za-z][\w .-]{0,40}?)\s{0,9}$"],
    Kind.PROVIDER: [r"NET/OFI Selected provider is (?P<name>[\w;]{1,30})"],
    Kind.PLATFORM: [r"NET/OFI Running on (?P<name>(?:p[3-9]|g[4-9]|trn)[\w.-]{1,30}) platform"],
    Kind.CHANNEL: [
        r" via NET/(?P<name>[A-Za-z][^/]{0,40})/(?P<device>\d{1,3})(?P<flags>\S{0,40})",
        r" via COLLNET/(?P<name>[^/]{1,40})/(?P<device>\d{1,3})(?P<flags>\S{0,40})",
    ],
    Kind.LOCAL_CHANNEL: [r"\] via (?P<name>P2P|SHM|direct shared memory)(?P<flags>\S{0,20})"],
    Kind.COMMUNICATOR: [
        r" nRanks (?P<ranks>\d{1,7}) nNodes (?P<nodes>\d{1,6}) localRanks (?P<local>\d{1,4})",
    ],
    Kind.INIT: [
        rf"{_RANKS} cudaDev .{{1,200}}?(?:commId (?P<id>0x\w{{1,16}}) )?- {_STEP}",
        rf"(?:INFO|comm 0x\w{{1,16}}) {_RANKS}(?: - (?P<step>COMPLETE)| cudaDev |$)",
    ],
    Kind.READY: [r" - Init COMPLETE"],
    Kind.CUDA_DRIVER: [r"cudaDriverVersion (?P<version>\d{4,5})\b"],
    Kind.BOOTSTRAPPED: [r"Bootstrap timings total"],
    Kind.CONNECTED: [
        r"Connected all (?:rings|trees)(?:, use ring PXN \d GDR (?P<gdr>\d))?",
        r"INFO Launch mode ",
    ],
    Kind.SETTING: [
        r"(?P<name>[NR]CCL_\w{1,60}) set by environment to (?P<value>\S{1,200}(?: Libfabric)?)",
        r"(?P<name>NCCL_(?:IB_HCA|SOCKET_IFNAME)) set to (?P<value>\S{1,200})",
        r"(?:^|[\s\"'])NCCL_(?P<short>IB_DISABLE|IB_HCA|NET|SOCKET_IFNAME|IB_GID_INDEX|IB_PKEY)="
        r"(?P<value>\S{1,200})",
    ],
    Kind.FABRIC_SETTING: [r"FI_PROVIDER\W{1,4}(?P<name>efa|cxi)"],
    Kind.GDR_POSSIBLE: [
        r"DMA-BUF is available on GPU",
        r"GPU Direct RDMA (?:\(\w{1,20}\) )?Enabled for (?P<what>GPU|HCA)",
    ],
    Kind.GDR_REFUSED: [
        r"GPU Direct RDMA Disabled for (?:.{1,80}\(distance (?P<distance>\d{1,2}) >=? (?P<limit>\d{1,2}))?",
    ],
    Kind.GDR_LACKING: [r"NET/OFI .{0,80}(?:disabling GDR|GDR not supported)"],
    Kind.GID: [r" mtu \d .{0,120}?GID (?P<index>\d{1,3}) \((?P<prefix>\w{1,16})/"],
    Kind.NO_ADAPTER: [r"NET/IB ?: No device found"],
    Kind.NO_PLUGIN: [
        r"No plugin found",
        r"NET/Plugin ?: (?:Could not find|Plugin load .{0,60}returned|Using internal net)",
    ],
    Kind.PLUGIN_UNUSABLE: [
        r"ncclNetPlugin symbols? .{0,60}not supported",
        r"NET/Plugin ?:.{0,200}?(?:undefined symbol|version `\w{1,20}[\d.]{1,9}' not found"
        r"|lib(?!nccl|rccl)[\w+-]{1,30}\.so[\d.]{0,12}: cannot open)",
    ],
}

TROUBLE = {
    Kind.HARMLESS: [
        r"Missing \"?iommu=pt",
        r"NUMA auto balancing enabled",
        r"Could not get speed from ",
        r"Call to ibv_(?:set|query)_ece failed",
        r"NVLS multicast support is not available",
        r"Failed to find ncclCollNetPlugin",
        r"Failed to find ncclNetPlugin_v\d{1,2} symbol",
        r"(?:TUNER|PROFILER|ENV|GIN)/Plugin ?: (?:Could not find|Failed to find|Plugin load|Using internal)",
        r"Failed to open libmlx5",
        r"dlvsym failed on (?:mlx5dv|ibv_(?:reg_dmabuf_mr|reg_mr_iova2|query_ece|set_ece))",
        r"Got (?:non-fatal )?async (?:error )?event ?: (?:client reregistration|port active|communication "
        r"est)",
        r"RAS .{0,60}Address already in use",
        r"NET/OFI .{0,60}(?:GDRCopy|GIN |tuner)",
        r"INFO Could not find real path of /sys",
        r"NET/OFI .{0,20}(?:Could not find (?:real path|ncclGetVersion)|Error opening file: /sys)",
        r"Connection closed by localRank",
        r"Accept failed Resource temporarily unavailable",
        r"Failed to execute operation Close from rank",
    ],
    Kind.DUPLICATE_GPU: [
        r"Duplicate GPU detected(?: ?: rank (?P<one>\d{1,7}) and rank (?P<other>\d{1,7}) both on \w{3,4} "
        r"device"
        r" (?P<device>\w{1,12}))?",
        r"Multiple ranks (?:detected|are) using the same GPU",
    ],
    Kind.NVLS: [
        r"Failed to bind NVLink SHARP",
        rf"nvls\.cc?{_CUDA_FAILS}",
        r"Cuda failure 401 'the operation cannot be performed",
        r"cuMulticast\w{1,20}.{0,200} failed",
    ],
    Kind.IMEX: [r"MNNVL .{0,30}is available but not (?:working|supported)", r"HINT: .{0,60}the IMEX "],
    Kind.P2P: [
        r"peer access is not supported between",
        r"peer mapping resources exhausted",
        r"failed to (?:open|get) CUDA IPC handle(?!.{0,40}out of memory)",
        r"failed to peer with device(?!.{0,40}out of memory)",
        r"peer access has not been enabled",
        r"Ipc(?:Get|Open)MemHandle failed(?!.{0,40}out of memory)",
        rf"{_WARN}P2P is disabled between NVLINK connected",
        rf"p2p\.cc?{_CUDA_FAILS}",
        r"GPU-to-GPU peer accesses passed verification",
        r"HINT: .{0,60}the GPU peer-mapping",
    ],
    Kind.VERSIONS_DIFFER: [
        r"Mismatched NCCL version detected(?: ?: rank \d{1,7} version (?P<one>\d{4,6}) rank \d{1,7} version"
        r" (?P<other>\d{4,6}))?",
    ],
    Kind.OLD_LIBRARY: [r"undefined symbol: (?P<symbol>nccl(?!Net|CollNet|Tuner|Profiler|Gin|Env)\w{1,60})"],
    Kind.RANK_CLASH: [r"Bootstrap Root ?: (?:mismatch in|rank \d{1,7} of \d{1,7} ranks has already)"],
    Kind.NO_INTERFACE: [
        r"no socket interface found",
        r"NET/Socket ?: no interface found",
        r"No IP interface found",
        r"verify NCCL_OOB_NET_IFNAME",
        r"No usable listening interface found",
        r"No interface found in the same subnet",
        r"Socket creation failed ?: Address family not supported",
    ],
    Kind.CONNECT_FAILED: [
        rf"connect to {_PEER} (?:failed ?:|returned|failed with error) (?:\d{{1,3}}\()?{_WHY}",
        rf"connect returned {_WHY}",
        rf"Call to connect (?:failed|timeout) ?: {_WHY}",
        rf"PollConnect(?: to {_PEER})? failed with error {_WHY}",
        r"Connect: exceeded (?P<why>timeouts|retries)",
    ],
    Kind.PEER_CLOSED: [
        rf"Connection closed by remote peer(?: {_PEER}(?<=>))?",
        rf"Call to (?:recv|send|write|read)(?: from| to)?(?: {_PEER})? failed ?: (?:Connection reset"
        r"|Broken pipe)",
        r"remote process exit(?:ed or there was|ing prematurely)",
        r"Socket recv failed while polling",
    ],
    Kind.TRANSFER_TIMEOUT: [
        r"Call to (?:recv|send).{0,140} failed ?: (?:Connection timed out|No route to host)"
    ],
    Kind.BOOTSTRAP_GARBLED: [
        r"Message truncated ?: received \d",
        r"socketFinalizeAccept.{0,140}: wrong magic",
        r"is neither AF_INET",
    ],
    Kind.SIZES_DIFFER: [
        r"message truncated ?: receiving \d",
        r"collective mismatch error",
        r"may be caused by a collective mismatch",
    ],
    Kind.TRANSPORTS_DIFFER: [r"socketFinalizeAccept.{0,140}: wrong type (?:4 != 3|3 != 4)"],
    Kind.LINKS_DIFFER: [
        r"Attempted to (?:connect|merge) incompatible devices",
        r"device is incompatible with the local",
        r"devices (?:together )?with different link_layer",
    ],
    Kind.COUNTS_DIFFER: [
        rf"{_WARN}Detected mixed local Net device counts",
        rf"{_WARN}NET/IB ?: Local mergedDev.{{1,80}} has a different number of devices",
    ],
    Kind.NO_VERBS: [
        r"Failed to open libibverbs",
        r"dlvsym failed on ibv_",
        r"libibverbs\.so[\d.]{0,4}: cannot open",
    ],
    Kind.NO_PROVIDER: [
        r"libibverbs: Warning: (?:couldn't (?:load driver|open config)|no userspace device-specific driver)",
        r"does not support the kernel ABI of",
    ],
    Kind.ADAPTER_CLOSED: [r"NET/IB ?: Unable to (?:open|query) device (?P<device>[\w.-]{1,40})"],
    Kind.VERBS_FAILED: [
        r"Call to (?P<call>ibv_\w{1,30})(?:\(\))? (?:failed|returned)(?: with(?: error)?(?: \d{1,3})?"
        r" (?P<why>[A-Za-z][A-Za-z /]{1,50}?)(?= errno|,|\s{0,9}$|[^A-Za-z /]))?(?:, on dev "
        r"(?P<device>[\w.-]{1,40}))?"
        r"(?:.{0,80}local GID index (?P<index>\d{1,3}), local GID (?P<local>[\w:.]{1,46})"
        r"(?:, remote GID (?P<remote>[\w:.]{1,46}))?)?",
        r"(?P<call>ibv_\w{1,30}) failed with (?:\d{1,3} \(?|error )(?P<why>[A-Za-z][A-Za-z /]{1,50}[a-z])",
        r"(?P<call>ibv_\w{1,30}) failed \(errno \d{1,3}\) \(Ib failure: (?P<why>[A-Za-z /]{1,50})\)",
    ],
    Kind.MEMLOCK: [
        r"RLIMIT_MEMLOCK is (?P<limit>\d{1,12}) bytes",
        r"NET/OFI .{0,60}register memory.{0,100}Cannot allocate memory",
        r"Please set max locked memory",
        r"allocate some locked memory",
        r"ibv_(?:reg_mr|create_cq|create_qp)\(.{0,200}failed: Cannot allocate memory",
    ],
    Kind.GID_UNREADABLE: [r"failed in ncclIbRoceGetVersionNum"],
    Kind.GID_CHANGED: [r"GID table change"],
    Kind.COMPLETION: [
        rf"Got completion (?:from peer {_PEER} |from peer (?:\S{{1,140}} )?)?with (?:error |status=)"
        rf"(?:[A-Z_]{{1,40}}\()?"
        r"(?P<status>\d{1,3})(?:.{0,200}?localGid (?P<local>[\w:.]{1,46}))?(?:.{0,200}? hca "
        r"(?P<device>[\w.-]{1,40}))?",
        r"^with (?:error |status=)(?P<status>\d{1,3}),? opcode",
    ],
    Kind.PKEY_MISSING: [r"NCCL_IB_PKEY_VALUE=(?P<key>\w{1,8}) not found in PKey table"],
    Kind.BAD_SETTING: [
        r"no algorithm/protocol (?:nor symKernelId )?available",
        r"Unrecognized (?:element|prefix) token",
        r"Invalid NCCL_COMM_ID",
    ],
    Kind.PORT_ERROR: [
        r"(?:(?P<device>\w{1,40}):\d )?Got (?:non-fatal )?async (?:error )?event ?: port error",
        r"async (?:fatal |error )?event ?: (?:local|device) (?:catastrophic|fatal) error",
    ],
    Kind.UNWOUND: [
        r"transport/(?P<transport>nvls|p2p)\.cc?:\d{1,5} -> 1\b",
        r"/(?P<transport>shm)(?:utils)?\.(?:h|cc?):\d{1,5} -> 2\b",
        r" -> [1-7] \[Async thread\]",
    ],
    Kind.NO_NETWORK: [
        r"Error: network (?P<name>[\w .-]{1,40}) not found",
        r"Failed to initialize any NET plugin",
    ],
    Kind.PLUGIN_START: [
        r"NET/OFI .{0,40}initialization failed",
        r"NET/OFI (?:No eligible providers|Only EFA provider is supported|Could(?:n't| not) find any "
        r"optimal provider"
        r"|Unable to find a protocol|Failed to initialize \w{1,10} protocol|OFI fi_getinfo\(\) call failed)",
    ],
    Kind.PLUGIN_ERROR: [
        r"WARN NET/(?P<name>OFI|UCX|FasTrak|GPUDirectTCPX|TCPX|gIB|FastSocket)\b",
        r"NET/OFI (?:Request .{0,200}completed with error|Unable to|Couldn't|Error)",
        r"^NET/(?P<name>OFI|UCX) ",  # torch repeats NCCL's last warning without its prefix
    ],
    Kind.HINT: [r" HINT: "],
    Kind.DIAGNOSTIC: [r"NCCL DIAG (?P<said>\[(?:INFO|WARN|FAIL)\w{0,3}\].{1,200})"],
    Kind.SLOW_RANK: [
        r"net bw: \S{1,40} rank (?P<slow>\d{1,7}) \((?P<host>[\w.-]{1,80})[^)]{0,60}\): "
        r"(?P<speed>\d{1,5}\.\d)"
        r" Gbit/s, >30% off median (?P<median>\d{1,5}\.\d)"
    ],
    Kind.RAS: [
        r"^#\d{1,5}-\d{1,5} \(\w{1,16}\) MISMATCH",
        r"^#\d{1,5}-\d{1,5} \(\w{1,16}\) INCOMPLETE",
        r"^#\d{1,5}-\d{1,5} \(\w{1,16}\) ERROR",
        r"Communicator ranks have different ",
        r" launched (?:up to operation \d|any operations)",
        r"Missing communicator data from \d",
        r" considered dead \(unreachable via",
        r"^Rank \d{1,7} .{0,80} managed by process \d",
        r"^Process \d{1,8} on node \S{1,80} managing GPU",
    ],
    Kind.WRONG_VALUES: [r"Out of bounds values ?: [1-9]\d{0,18} FAILED"],
    Kind.NCCL_WARNING: [r"(?-i:(?:[NR]CCL|CCOM|\.c[cu]:\d{1,5}|\.h:\d{1,5})) WARN "],
    Kind.NCCL_ERROR: [
        r"NCCL error\b(?! handling)",
        r"NCCL failure\b",
        r"NCCL operation .{1,200} failed",
        r"\bnccl(?:Comm|All|Group|GetUnique|Reduce|Broadcast|Send|Recv)\w{0,30}(?:\(.{0,200}\))? failed",
        r"nccl(?:System|Internal|UnhandledCuda|Remote)Error",
        r"ncclInvalid(?:Usage|Argument)",
        r"NCCL communicator was aborted",
        r"unhandled (?:system|cuda) error",
        r"Test failure \w{1,30}\.cu",
    ],
}
