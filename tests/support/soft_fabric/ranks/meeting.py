"""What the rank scripts share: their arguments, a way to pass bytes, and their end."""

import os
import sys
import time
from pathlib import Path

LIBNCCL, FOLDER, RANK, SIZE = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4])
OPTIONS = sys.argv[5:]


def publish(name, data):
    draft = FOLDER / f"draft-{RANK}"
    draft.write_bytes(data)
    draft.rename(FOLDER / f"{name}-{RANK}")


def fetch(name, rank):
    path = FOLDER / f"{name}-{rank}"
    while not path.exists():
        time.sleep(0.01)
    return path.read_bytes()


def run(main):
    """End with the status of `main`, and without NCCL's destructors, which may hang after a failure."""
    try:
        main()
        status = 0
    except RuntimeError as error:
        print(error, flush=True)
        status = 1
    publish("ended", b"")
    # A peer should get to report its own error, and not just that this rank has gone.
    deadline = time.monotonic() + 2
    while len(list(FOLDER.glob("ended-*"))) < SIZE and time.monotonic() < deadline:
        time.sleep(0.02)
    os._exit(status)
