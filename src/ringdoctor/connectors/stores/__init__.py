"""Places where processes that know nothing of each other can share keys and send each other messages."""

import hashlib
import os
import re
from urllib.parse import unquote

from ringdoctor.connectors.stores.base import Store
from ringdoctor.connectors.stores.folder import FolderStore
from ringdoctor.model.errors import InputError

Location = str | os.PathLike[str]

VARIABLE = "RINGDOCTOR_STORE"
DEFAULT_FOLDER = "~/.cache/ringdoctor/groups"
_FORMS = "Use redis://HOST, rediss://HOST, or file:///PATH on a folder that every member sees."


def open_store(location: Location | None, run_id: str) -> Store:
    """One run's part of a store. It does no I/O, and no error repeats a URL, which may hold a password."""
    if location is None:
        location = os.environ.get(VARIABLE) or DEFAULT_FOLDER
    # The number is the version of the members' protocol, so that members of two versions never meet.
    space = "ringdoctor-2-" + hashlib.sha256(run_id.encode(errors="backslashreplace")).hexdigest()[:24]
    if isinstance(location, os.PathLike):
        return FolderStore(os.fspath(location), space)
    if not isinstance(location, str):
        raise InputError(f"the store must be a URL or a path, not {type(location).__name__}. {_FORMS}")
    location = location.strip()
    if location.startswith(("/", "./", "../", "~")):
        return FolderStore(location, space)
    match = re.fullmatch(r"([A-Za-z][A-Za-z0-9+]{0,19})://(.*)", location, re.DOTALL)
    if match is None:
        raise InputError(f"the store is neither a URL nor a path that starts with / or ./. {_FORMS}")
    scheme, rest = match[1].lower(), match[2]
    if scheme == "file":
        path = rest.removeprefix("localhost")
        if not path.startswith("/"):
            raise InputError(
                "a file:// store needs an absolute path, so three slashes: file:///shared/folder"
            )
        return FolderStore(unquote(path), space)
    if scheme in ("redis", "rediss"):
        from ringdoctor.connectors.stores.redis import RedisStore

        return RedisStore(f"{scheme}://{rest}", space)
    raise InputError(f"{scheme}:// is not a kind of store that ringdoctor knows. {_FORMS}")
