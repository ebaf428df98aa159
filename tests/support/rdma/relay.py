"""Carries commands into a guest over its serial port, so that it needs no network to the host.

In the guest: `relay.py --serve PORT`. On the host: `relay.py SOCKET COMMAND...`, which behaves like ssh.
Each frame is a line, so a client that dies halfway confuses nobody.
"""

import base64
import contextlib
import json
import os
import socket
import subprocess
import sys
import threading
import time

LOCK = threading.Lock()


def send(descriptor, session, kind, data=b""):
    line = b"\n%s %s %s\n" % (session, kind, base64.b64encode(data))
    with LOCK:
        while line:
            line = line[os.write(descriptor, line) :]


def frames(descriptor, *, forever):
    rest = b""
    while (chunk := os.read(descriptor, 1 << 16)) or forever:
        if not chunk:  # nobody is connected
            time.sleep(0.05)
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            with contextlib.suppress(ValueError):
                session, kind, data = line.split(b" ")
                yield session, kind, base64.b64decode(data)


def pump(source, descriptor, session, kind):
    while data := os.read(source.fileno(), 1 << 14):
        send(descriptor, session, kind, data)


def attend(process, port, session):
    errors = threading.Thread(target=pump, args=(process.stderr, port, session, b"stderr"), daemon=True)
    errors.start()
    pump(process.stdout, port, session, b"stdout")
    errors.join(1)
    send(port, session, b"exit", b"%d" % process.wait())


def serve(path):
    port, process, pipe = os.open(path, os.O_RDWR), None, subprocess.PIPE
    print("relay is ready", flush=True)
    for session, kind, data in frames(port, forever=True):
        with contextlib.suppress(OSError, ValueError):
            if process and kind != b"stdin":
                process.stdin.close()
            if kind == b"start":
                process = subprocess.Popen(json.loads(data), stdin=pipe, stdout=pipe, stderr=pipe)
                threading.Thread(target=attend, args=(process, port, session), daemon=True).start()
            elif process and kind == b"stdin":
                process.stdin.write(data)
                process.stdin.flush()


def call(path, argv):
    line, own = socket.socket(socket.AF_UNIX), os.urandom(8).hex().encode()
    line.connect(path)
    send(line.fileno(), own, b"start", json.dumps(argv).encode())

    def forward():
        pump(sys.stdin, line.fileno(), own, b"stdin")
        send(line.fileno(), own, b"end")

    threading.Thread(target=forward, daemon=True).start()
    for session, kind, data in frames(line.fileno(), forever=False):
        if session == own and kind == b"exit":
            os._exit(int(data))
        if session == own:
            stream = sys.stdout if kind == b"stdout" else sys.stderr
            stream.buffer.write(data)
            stream.buffer.flush()
    os._exit(255)


if __name__ == "__main__":
    serve(sys.argv[2]) if sys.argv[1] == "--serve" else call(sys.argv[1], sys.argv[2:])
