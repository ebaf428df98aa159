"""Signs what a member writes to a store with RINGDOCTOR_SECRET, and drops what others did not sign."""

import hashlib
import hmac
import json
import os
from collections.abc import Mapping

from ringdoctor.connectors.stores.base import Store

SECRET = "RINGDOCTOR_SECRET"
_MARK = b"signed:"
_HEAD = len(_MARK) + hashlib.sha256().digest_size


class SignedStore:
    """Signs what goes into another store, and checks what comes out.

    A signature covers the run and the key or box, so an entry is worthless anywhere else.
    Without a secret, entries pass as they are.
    """

    def __init__(self, store: Store, environ: Mapping[str, str]) -> None:
        self._store = store
        self._secret = os.fsencode(environ.get(SECRET, "").strip())  # a mounted file ends in a newline
        self.label, self.advice, self.hosted, self.space = (
            store.label,
            store.advice,
            store.hosted,
            store.space,
        )

    def put(self, key: str, value: bytes) -> None:
        self._store.put(key, self._signature("key", key, value) + value)

    def get(self, key: str) -> bytes | None:
        entry = self._store.get(key)
        return self._verified("key", key, entry) if entry else entry

    def push(self, box: str, payload: bytes) -> None:
        self._store.push(box, self._signature("box", box, payload) + payload)

    def take(self, box: str) -> list[bytes]:
        return [payload for entry in self._store.take(box) if (payload := self._verified("box", box, entry))]

    def discard(self, box: str) -> None:
        self._store.discard(box)

    def close(self) -> None:
        self._store.close()

    def _signature(self, kind: str, name: str, content: bytes) -> bytes:
        if not self._secret:
            return b""
        place = json.dumps([self.space, kind, name]).encode()
        return _MARK + hmac.digest(self._secret, place + content, "sha256")

    def _verified(self, kind: str, name: str, entry: bytes) -> bytes | None:
        if not self._secret and not entry.startswith(_MARK):
            return entry
        if hmac.compare_digest(entry[:_HEAD], self._signature(kind, name, entry[_HEAD:])):
            return entry[_HEAD:]
        mismatch = f"Someone in the store has another {SECRET} than this member. Give all members the same."
        self.advice = f"{mismatch} {self._store.advice}".strip()
        return None
