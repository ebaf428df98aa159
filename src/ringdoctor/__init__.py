"""Find why a multi-node PyTorch job hangs or crawls, fix it, and prove the fix."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ringdoctor.model.release import VERSION

if TYPE_CHECKING:
    from ringdoctor.api.attach import attach as attach
    from ringdoctor.api.bench import bench as bench
    from ringdoctor.api.check import check as check
    from ringdoctor.api.check import load_report as load_report
    from ringdoctor.api.explain import explain as explain
    from ringdoctor.api.lint import lint as lint
    from ringdoctor.inprocess.group import Group as Group
    from ringdoctor.inprocess.join import join as join
    from ringdoctor.inprocess.process_group import init_process_group as init_process_group
    from ringdoctor.launch.detached import follow as follow
    from ringdoctor.launch.detached import stop as stop
    from ringdoctor.launch.job import Outcome as Outcome
    from ringdoctor.launch.run import run as run
    from ringdoctor.model.errors import InputError as InputError
    from ringdoctor.model.errors import RingdoctorError as RingdoctorError
    from ringdoctor.model.findings import Evidence as Evidence
    from ringdoctor.model.findings import Finding as Finding
    from ringdoctor.model.findings import NotChecked as NotChecked
    from ringdoctor.model.findings import Report as Report
    from ringdoctor.model.join_errors import ClusterError as ClusterError
    from ringdoctor.model.join_errors import CommandError as CommandError
    from ringdoctor.model.join_errors import JoinError as JoinError
    from ringdoctor.model.join_errors import JoinTimeout as JoinTimeout
    from ringdoctor.model.join_errors import MemberLost as MemberLost
    from ringdoctor.model.join_errors import StoreError as StoreError

__version__ = VERSION

# Loaded on first use, so that each command pays only for what it runs.
_HOMES = {
    "ClusterError": "model.join_errors",
    "CommandError": "model.join_errors",
    "Evidence": "model.findings",
    "Finding": "model.findings",
    "Group": "inprocess.group",
    "InputError": "model.errors",
    "JoinError": "model.join_errors",
    "JoinTimeout": "model.join_errors",
    "MemberLost": "model.join_errors",
    "NotChecked": "model.findings",
    "Outcome": "launch.job",
    "Report": "model.findings",
    "RingdoctorError": "model.errors",
    "StoreError": "model.join_errors",
    "attach": "api.attach",
    "bench": "api.bench",
    "check": "api.check",
    "explain": "api.explain",
    "follow": "launch.detached",
    "init_process_group": "inprocess.process_group",
    "join": "inprocess.join",
    "lint": "api.lint",
    "load_report": "api.check",
    "run": "launch.run",
    "stop": "launch.detached",
}


def _load(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ringdoctor' has no attribute {name!r}")
    return getattr(import_module(f"ringdoctor.{_HOMES[name]}"), name)


class _LintPackage(ModuleType):
    """Makes `ringdoctor.lint(...)` a call, although the name also belongs to a subpackage."""

    def __call__(self, *paths: object, **options: object) -> Any:
        return _load("lint")(*paths, **options)


if not TYPE_CHECKING:  # a type checker that saw `__getattr__` would accept every misspelt name
    __all__ = sorted(_HOMES)
    __getattr__ = _load
    import_module("ringdoctor.lint").__class__ = _LintPackage

    def __dir__():
        return sorted({*globals(), *_HOMES})
