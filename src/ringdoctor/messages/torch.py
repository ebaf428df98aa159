"""What c10d, Gloo, torch elastic and the frameworks above them print."""

from ringdoctor.messages.kinds import Kind

_STORE = r"\((?P<address>[^,()]{0,253}), ?(?P<port>[^\s,()]{1,12})\)"
_BOXED = r"\[(?P<address>[^\s\]]{1,253})\]:(?P<port>\d{1,5})?"
_VARIABLE = (
    r"(?P<name>(?:LOCAL_|NODE_|GROUP_)?(?:RANK|WORLD_SIZE)|MASTER_(?:ADDR|PORT)"
    r"|SLURM_\w{1,20}|PMI_(?:RANK|SIZE)|LOCAL_SIZE|OMPI_COMM_WORLD_\w{1,20})"
)
_GLOO_WHY = r"(?P<why>Connection refused|Connection timed out|No route to host|Network is unreachable)"
_CLOSED = r"(?:Connection reset by peer|Broken pipe|Failed to recv|Connection closed)"
_WORK = (
    r"WorkNCCL\((?:SeqNum=(?P<seq>\d{1,12}), )?OpType=(?P<op>\w{1,40}), "
    r"(?:NumelIn=(?P<input>\d{1,20}),|Timeout|TensorShape)"
)
_GROUP = r"(?:\[PG (?:ID \d{1,5} PG GUID )?(?P<group>\w{1,64})[^\]]{0,80}\].{0,300}?)?"
_SIGNAL = r"(?P<signal>SIG[A-Z]{3,5})"

MESSAGES = {
    Kind.HARMLESS: [
        r"^(?!.{0,400}(?:any (?:local )?network address|timed out)).{0,200}(?:client|server) socket "
        r".{0,200}(?:errno|system error): (?:97|99|10049) - ",
        r"IPv6 network addresses of .{0,300}gai error: -9 ",
        r"The hostname of the client socket cannot be retrieved",
        r"TORCHELASTIC_USE_AGENT_STORE is enabled so ignoring",
        r"destroy_process_group\(\) was not called before",
        r"process group has NOT been destroyed before",
        r"to perform barrier as devices used by this process are currently unknown",
        r"Setting OMP_NUM_THREADS environment variable",
        r"NCCL_\w{1,40} is deprecated",
    ],
    Kind.VARIABLE_MISSING: [
        rf"environment variable {_VARIABLE} expected, but not set",
        rf"KeyError: \\?['\"]{_VARIABLE}\\?['\"]",
        r"rendezvous: (?:rank|size|world.size) parameter missing",
        rf"Error: .{{0,80}}\b(?-i:{_VARIABLE})\b.{{0,40}}(?:not set|be set|not found|not defined|is missing)",
    ],
    Kind.PORT_TAKEN: [
        r"server socket has failed to (?:bind|listen) (?:to|on) \S{1,260}:(?P<port>\d{1,5}) \((?:errno"
        r"|system error)",
        r"server socket has failed to (?:bind|listen)(?:.{0,60}?port: (?P<port>\d{1,5}))?",
        r"(?:RuntimeError|Dist\w{1,12}Error|what\(\)): {1,2}Address already in use",
        r"name: EADDRINUSE",
    ],
    Kind.STORE_FOREIGN: [r"Stop_waiting response is expected", r"invalid value returned from server"],
    Kind.ADDRESS_TAKEN: [r"Address already in use"],
    Kind.UNRESOLVED: [
        rf"The (?:(?P<family>IPv[46]) )?network addresses of {_STORE} cannot be retrieved",
        r"The local (?:IPv[46] )?network addresses cannot be retrieved",
        r"host not found: (?:Name or service|Temporary failure|No address|nodename)",
        r"rp != nullptr\. Unable to find address for:? (?P<address>[\w.-]{1,253})",
        r"Unable to find interface for: \[(?P<address>[^\]]{1,60})\]",
        r"Could not resolve hostname (?P<address>[\w.-]{1,253})",
        r"error encountered when getting address info",
    ],
    Kind.LOOKUP_FAILED: [
        r"^(?:\w{1,20}\.)?(?:gai|h|Runtime|Value|OS)error: (?:\[Errno -?\d{1,5}\] )?Name or service not "
        r"known",
        r"^(?:\w{1,20}\.)?(?:gai|h|Runtime|Value|OS)error: (?:\[Errno -?\d{1,5}\] )?Temporary failure in "
        r"name",
        r"^socket\.gaierror: ",
    ],
    Kind.DOWNLOAD: [r"Max retries exceeded with url", r"urllib\d?\.(?:exceptions|error)\."],
    Kind.STORE_UNREACHABLE: [
        rf"client socket has timed out after \w{{1,12}} while trying to connect to {_STORE}",
        rf"client socket has failed to connect to any network address of {_STORE}",
        r"client socket has (?:timed out|failed to connect to any)",
        r"TCP client failed to connect/validate to host (?P<address>\S{1,253}):(?P<port>\d{1,5})(?!.{0,80}"
        rf"{_CLOSED})",
        r"connect\(\) timed out",
    ],
    Kind.STORE_RETRY: [
        rf"client socket has failed to connect to {_BOXED}",
        r"client socket has failed to connect to (?P<address>[\w.-]{1,253}):(?P<port>\d{1,5})",
        rf"The server socket on {_BOXED} (?:is not yet listening|has timed out)",
    ],
    Kind.BARE_CONNECT_ERROR: [
        r"\b(?:Runtime|Connection\w{0,9}|OS|Timeout|DistNetwork)Error: (?:\[Errno \d{1,3}\] )?"
        r"(?:Connection refused|No route to host|Network is unreachable|Connection timed out)",
    ],
    Kind.STORE_FRAME: [
        r"File .{1,300}distributed.(?:elastic.)?rendezvous",
        r"File .{1,300}, in (?:init_process_group|_create_c10d_store|_assign_worker_ranks|_rendezvous)\b",
        r"File .{1,300}, (?:line \d{1,6}, )?in (?:_new_process_group_helper|next_rendezvous)\b",
        r"= TCPStore\(",
        r"return TCPStore\(",
    ],
    Kind.RENDEZVOUS_LOST: [r"RendezvousConnectionError(?<!of type RendezvousConnectionError)"],
    Kind.RANKS_MISSING: [
        r"Timed out initializing process group in store based barrier"
        r"(?:.{0,200}?world_size=(?P<expected>\d{1,7}), (?:worker_count|num_workers_joined)="
        r"(?P<joined>\d{1,7}))?",
        r"seconds waiting for \w{7}\. (?P<joined>\d{1,7})/(?P<expected>\d{1,7}) \w{7} joined",
        r"RendezvousTimeoutError(?<!of type RendezvousTimeoutError)",
        r"Barrier timed out.{0,40}(?:PjRT_Client_Connect|WaitForAllTasks|init_barrier|ClusterRegister)",
        r"wait timeout after \d{1,12}ms, keys: \S{0,200}(?:torchelastic/(?:role_info|assigned_ranks)|/init/)",
        r"Timed out waiting for all processes to (?:start|join)",
    ],
    Kind.RANKS_AWAITED: [
        r"Waiting in store based barrier to initialize process group"
        r".{0,200}?world_size=(?P<expected>\d{1,7}), (?:worker_count|num_workers_joined)=(?P<joined>\d{1,7})",
    ],
    Kind.RANDOM_RUN_ID: [r"generated a random run_id: (?P<id>\w{1,60})"],
    Kind.ID_NEVER_CAME: [
        r" ncclUniqueId from \[(?P<late>\d{1,7})\].{0,200}(?:Socket Timeout|wait timeout|Timeout waiting)"
    ],
    Kind.STORE_TIMEOUT: [
        r"Socket Timeout\b",
        r"wait timeout after \d",
        r"waitForInput: .{0,200}timed out",
        r"Wait timeout$",
        r"Timeout waiting for key",
    ],
    Kind.STORE_CLOSED: [
        rf"store->get\(.{{1,80}}\) got error: {_CLOSED}",
        r"Failed to recv, got 0 bytes",
        r"(?:send|recv)(?:Value|Bytes|Vector)\w{0,12} failed on SocketImpl",
        r"Failed to check the \"should dump\" flag on TCPStore",
        r"\b(?:Runtime|Dist\w{1,10})Error: Connection reset by peer",
        r"\b(?:Runtime|Dist\w{1,10})Error: Broken pipe",
    ],
    Kind.STORE_ERROR: [
        r"\.Dist(?:Store|Network|Backend)Error",
        r"Rendezvous(?:Closed|State)Error",
        r"Error: .{0,200}gloo/(?:transport|rendezvous|common)/",
        r"gloo::(?:IoException|EnforceNotMet)'",
        r"Error: (?:DEADLINE_EXCEEDED|UNAVAILABLE|ABORTED): ",
        r"Coordination service agent in error status",
        r"stopped sending heartbeats",
        r"failed to send a keep-alive heartbeat",  # this node had joined, so the master could be reached
    ],
    Kind.GLOO_NO_INTERFACE: [r"(?<!rp != nullptr\. )Unable to find address for:? (?P<name>\S{1,60})"],
    Kind.GLOO_LOOPBACK: [r"Unable to resolve hostname to a \(local\) address"],
    Kind.GLOO_CONNECT: [
        rf"{_GLOO_WHY}, remote={_BOXED}",
        rf"\] connect {_BOXED}\S{{0,8}} {_GLOO_WHY}",
        rf"Connect timeout {_BOXED}",
        rf"failed to connect, willRetry=.{{0,200}}remote={_BOXED}(?:.{{0,60}}{_GLOO_WHY})?",
    ],
    Kind.GLOO_FAMILIES: [r"ss1\.ss_family == ss2\.ss_family"],
    Kind.GLOO_MESH: [r"connectFullMesh failed"],
    Kind.GLOO_CLOSED: [
        rf"Connection closed by peer(?: {_BOXED})?",
        rf"Read error {_BOXED}\S{{0,8}} Connection reset",
        r"pair\.cc:\d{1,5}\] Socket (?:unexpectedly )?closed",
        rf"writev {_BOXED}\S{{0,8}} (?:Connection reset|Broken pipe)",
    ],
    Kind.GLOO_TIMEOUT: [
        r"Timed out waiting \d{1,12}ms for (?:recv|send) operation",
        r"Application timeout caused pair closure",
        r" timed out in monitoredBarrier",
    ],
    Kind.WATCHDOG: [
        rf"Watchdog caught collective operation timeout(?:: {_WORK})?",
        rf"{_WORK}.{{0,120}} timed out in blocking wait",
        r"Caught collective operation timeout",
    ],
    Kind.WORK_STATUS: [
        rf"{_GROUP}last enqueued (?:NCCL )?work: (?P<enqueued>-?\d{{1,20}}), last completed (?:NCCL )?work:"
        r" (?P<completed>-?\d{1,20})",
    ],
    Kind.STALL: [
        r"watchdog got stuck for \d",
        r"Heartbeat monitor timed out",
        r"detected by watchdog at work",
        r"dump signal (?:due to a collective timeout|from another rank)",
        r" seconds and may be stuck",
        r"TimeoutError: (?:RPC call to|System error: Timed out)",
        r"Some NCCL operations have failed or timed out",
        r"No available shared memory broadcast block found",
        r"Watchdog timeout \(self\.watchdog_timeout",
    ],
    Kind.CALLS_DIFFER: [
        r"Detected mismatch between collectives on ranks",
        r"Tried to allocate more than 1EB",  # an object's size was read from another collective's data
        r"DDP expects same model across all ranks",
        r"appears? not to match (?:sizes|strides) of the same param",
        r"op\.preamble\.length <= op\.nbytes",
        r"Mismatched (?:all\w{1,12}|broadcast|data types|collective|MPI op)",
        r"Expected to have finished reduction in the prior iteration",
        r"Forward order differs across ranks",
        r"Cannot apply desired operation due to shape mismatches",
        r"disagreement between rank0 and rank",
        r"distributed collective mismatch in your code",
        r"Detected a disagreement on list (?:length|contents) between rank",
    ],
    Kind.RANKS_LATE: [
        r"\[missing ranks: (?P<late>\d[\d, ]{0,200})\]",
        r"Ranks? (?P<late>\d[\d, ]{0,200}) failed to pass monitoredBarrier",
        r"\[(?P<late>\d[\d, ]{0,200})\] finished collective #\d{1,12}, but didn't join",
        r"waiting for remainder of ranks for more than",
        r" \[ready ranks: \d",
        r"ranks \[(?P<late>\d[\d, ]{0,200})\] are the lagging ranks",
    ],
    Kind.EXIT: [
        r"failed \(exitcode: (?P<code>-?\d{1,10})\) local_rank: (?P<local>\d{1,4})",
        r"^exitcode {0,4}: (?P<code>-?\d{1,10})",
        r"exits with return code = (?P<code>-?\d{1,4})",
        rf"process (?P<local>\d{{1,4}}) terminated with (?:signal {_SIGNAL}|exit code (?P<code>\d{{1,3}}))",
        rf"died with <Signals\.{_SIGNAL}",
        r"Signal (?P<number>\d{1,2}) \(SIG\w{3,5}\) received by PID",
        r"Worker exit type: SYSTEM_ERROR",
        r"died unexpectedly.{0,40}exit code:? (?P<code>-?\d{1,3})",
    ],
    Kind.FIRST_FAILURE: [r"Root Cause \(first observed failure\)"],
    Kind.FAILURE_HOST: [r"^host {1,8}: (?P<name>[\w.-]{1,253})$"],
    Kind.FAILURE_RANK: [r"^rank {1,8}: (?P<failed>\d{1,7}) \(local_rank"],
    Kind.FORCED_KILL: [r"forcefully exiting via", r"Unable to shutdown process \d"],
    Kind.STOPPED: [
        r"^KeyboardInterrupt",
        r"SignalException: Process \d{1,8} got signal",
        r"death signal, shutting down workers",
    ],
    Kind.WRAPPER: [
        r"ChildFailedError",
        r"closing signal SIG",
        r"Process(?:Raised|Exited)Exception",
        r"CalledProcessError",
        r"ray\.exceptions\.(?!OutOfMemory)",
        r"Engine(?: core initialization failed| process failed|DeadError|Core (?:failed|encountered))",
        r"WorkerProc (?:initialization )?failed",
        r"Horovod (?:has been shut down|detected that one or more)",
        r"Killing subprocess \d",
        r"^AirflowException",
        r"^airflow\.exceptions\.",
        r"DataLoader worker \(pid\(s\) [\d, ]{1,200}\) exited unexpectedly",
        r"scheduler is dead",
        r"Server process terminated unexpectedly",
        r"^EOFError",
        r"^BrokenPipeError",
        r"^ConnectionResetError",
        r"TrainingFailedError",
    ],
    Kind.EXCEPTION: [
        r"^(?:\w{1,40}\.){0,8}\w{1,60}Error(?-i:(?<=Error))(?:: |:?$)",
        r"^(?:\w{1,40}\.){0,8}\w{0,60}Exception(?-i:(?<=Exception)): ",
        r"^StopIteration$",
        r"\.py: error: (?:unrecognized arguments|the following arguments|argument )",
        r"python[\d.]{0,5}: can't open file ",
        r"python[\d.]{0,5}: No module named ",
        r"error: .{0,20}execve\(\): ",
    ],
    Kind.QUOTED_EXCEPTION: [r"[\])|]:? {1,4}(?:\w{1,40}\.){0,8}\w{1,60}Error(?-i:(?<=Error)): "],
    Kind.TRACEBACK: [r"Traceback \(most recent call last\)"],
    Kind.IGNORED_EXCEPTION: [r"Exception ignored (?:in|on) "],
}
