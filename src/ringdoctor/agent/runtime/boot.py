"""Makes the received sources importable as the package `ringdoctor_agent`, and starts serving."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from typing import Any

PACKAGE = "ringdoctor_agent"
_INIT = ".__init__"


class MemoryImporter:
    """Imports the agent's modules from their source text, without any file."""

    def __init__(self, sources: dict[str, str]) -> None:
        """`sources` are keyed by their path in the package, without `.py`."""
        modules = {f"{PACKAGE}.{path.replace('/', '.')}": source for path, source in sources.items()}
        self._packages = {name[: -len(_INIT)] for name in modules if name.endswith(_INIT)}
        self._sources = {**modules, **{name: modules[name + _INIT] for name in self._packages}}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader, is_package=name in self._packages) if name in self._sources else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        exec(compile(self._sources[module.__name__], f"<{module.__name__}>", "exec"), vars(module))


if __name__ == "ringdoctor_boot":
    sys.meta_path.insert(0, MemoryImporter(globals()["SOURCES"]))
    vars(importlib.import_module(PACKAGE))["LINE"] = globals()["LINE"]
    importlib.import_module(f"{PACKAGE}.main").main(*sys.argv[1:])
