"""The result of `bench --tune`, for the commands that take `--tuned`."""

import os
from collections.abc import Container

from ringdoctor.model import storage
from ringdoctor.model.bench import TUNABLE
from ringdoctor.model.errors import InputError


def load_tuned(path: str | os.PathLike[str], explicit: Container[str] = ()) -> dict[str, str]:
    """Return the settings in a saved tuning, without the variables in `explicit`, which --env sets."""
    snapshot = storage.load(path)
    if snapshot.bench is None or snapshot.bench.tuning is None:
        raise InputError(f"{path} holds no tuning result. `ringdoctor bench --tune --save FILE` writes one.")
    for name, value in snapshot.request.tuned.items():
        if name not in TUNABLE or not (value.isascii() and value.isalnum()):
            raise InputError(f"{path} sets {name} to {value!r}, which `bench --tune` never does")
    return {name: value for name, value in snapshot.request.tuned.items() if name not in explicit}
