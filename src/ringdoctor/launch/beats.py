"""A program that writes a byte to each of some pipes every few seconds, until its stdin ends.

Its arguments are the byte in hex, the seconds and the descriptors. A descriptor on a line of stdin is closed.
"""

import contextlib
import os
import select
import sys


def main(beat: bytes, seconds: float, pipes: set[int]) -> None:
    orders = b""
    while True:
        if select.select([0], [], [], seconds)[0]:
            data = os.read(0, 4096)
            if not data:
                return
            *lines, orders = (orders + data).split(b"\n")
            for pipe in map(int, lines):
                pipes.remove(pipe)
                os.close(pipe)
        for pipe in pipes:
            with contextlib.suppress(OSError):  # it is full or has ended
                os.write(pipe, beat)


if __name__ == "__main__":
    main(bytes.fromhex(sys.argv[1]), float(sys.argv[2]), set(map(int, sys.argv[3:])))
