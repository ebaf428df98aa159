"""What programs print about their size, their progress and their speed."""

from ringdoctor.messages.kinds import Kind

_NUMBER = r"(?P<value>\d[\d,]{0,14}(?:\.\d{1,9})?)"
_TIMED = r"\s{1,20}[\d.e+]{1,14}\s{1,20}[\d.]{1,12}\s{1,20}"

MESSAGES = {
    Kind.PROGRESS: [
        r"\bloss['\"]?[ :=]{1,6}-?\d{1,9}\.\d",
        r"\biter(?:ation)?[ :=]{1,12}\d",
        r"\bstep[ :=]{1,12}\d{1,12}(?![\d.(])",
        r": opCount \w",
        r"\bepoch[ :=\[]{1,6}[1-9]",
        r"\bthroughput:? {1,4}\d",
        r"\bbusbw[:=]",
        r"\b(?:train|val|lm)[_/ ]loss['\"]?[ :=]{1,6}-?\d{1,9}\.\d",
    ],
    Kind.DISTRIBUTED: [
        r"torch[./\\]distributed\b",
        r"distributed_c10d\.py",
        r"jax/_src/distributed\.py",
        r"torch[./\\]multiprocessing\b",
        r"^Process \w{0,10}Process-\d",
        r"/(?:deepspeed|horovod|megatron|accelerate|vllm|sglang|colossalai)/\w{1,40}.{0,200}\", line ",
    ],
    Kind.MEMBER: [r"GLOBAL_RANK: (?P<rank>\d{1,7}), MEMBER: \d{1,7}/(?P<ranks>\d{1,7})"],
    Kind.MET: [
        r"processes registered\. Starting",
        r"Completed store-based barrier",
        r"\[Gloo\] Rank \d{1,7} is connected to",
    ],
    Kind.SERVING: [r"Application startup complete", r"The server is fired up"],
    Kind.FINISHED: [r"Avg bus bandwidth", r"\btraining (?:is )?(?:completed?|finished|done)\b"],
    Kind.TOKENS: [
        rf"\btps: {{1,9}}{_NUMBER}",
        rf"\bwps: {{1,9}}{_NUMBER}",
        rf"{_NUMBER} toks/s/(?:gpu|device)",
        rf"{_NUMBER} tokens/s(?:ec)?/(?:gpu|device)",
        rf"tokens(?:/s(?:ec)?/|_per_sec(?:ond)?_per_| per second per )(?:gpu|device)\W{{1,6}}{_NUMBER}",
    ],
    Kind.FLOPS: [
        rf"\(TFLOP/s/GPU\): {{1,9}}{_NUMBER}",
        rf"\bTFLOPs: {{1,9}}{_NUMBER}",
        rf"{_NUMBER} ?\w{{0,6}}TFLOP/s/GPU",
    ],
    Kind.WORLD: [
        r"\bworld[_ ]size['\"]?(?: ?[:=] ?| \.{3,80} )(?P<ranks>\d{1,7})\b",
        r"-D device mesh with \[[^\]]{0,200}\], \[(?P<mesh>\d{1,6}(?:, \d{1,6}){0,7})\]",
    ],
    Kind.LAUNCH_NODES: [r"\bmin_nodes {1,12}: (?P<nodes>\d{1,6})", r"--nnodes[= ](?P<nodes>\d{1,6})\b(?!:)"],
    Kind.TEST_NAME: [r"Collective test starting: (?P<name>\w{1,40})"],
    Kind.TEST_START: [r"nThread \d{1,3} nGpus \d{1,3} minBytes", r"time {1,9}algbw {1,9}busbw"],
    Kind.TEST_RANK: [
        r"Rank {1,6}(?P<rank>\d{1,7}) (?:Group {1,4}\d{1,4} )?Pid {1,8}\d{1,8} on {1,12}"
        r"(?P<host>[\w.-]{1,128})"
        r" device {1,3}\d{1,3} \[[^\]]{1,20}\] (?P<gpu>.{1,60})",
    ],
    Kind.TEST_ROW: [
        rf"^(?P<size>\d{{1,14}})\s{{1,20}}\d{{1,14}}\s{{0,20}}{datatype}\w{{0,6}}"
        rf"(?:\s{{1,20}}[a-z]{{3,8}})?(?:\s{{1,20}}-?\d{{1,6}}(?=\s))??{_TIMED}"
        rf"(?P<out>\d{{1,6}}\.\d{{1,3}})\s{{1,20}}"
        rf"(?:N/A|\d{{1,12}}|\d(?:\.\d)?e[-+]\d\d){_TIMED}(?P<within>\d{{1,6}}\.\d{{1,3}})\s"
        for datatype in (" float", " half", " double", " int", " bfloat", " uint")
    ],
}
