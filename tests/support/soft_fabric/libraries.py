"""Builds the libraries in c/ with gcc, once for each state of their source."""

import functools
import hashlib
import os
import subprocess
import tempfile
from pathlib import Path

from ringdoctor.agent.facts import libraries
from tests.support.needs import cached, need, need_program

SOURCE = Path(__file__).with_name("c")
VERBS = ["devices.c", "memory.c", "queues.c", "wire.c"]
REAL_NVML = "libnvidia-ml-real.so"


def search_path(*, real_gpu):
    """The value of LD_LIBRARY_PATH that gives a process the fabric."""
    folder = built()
    nvml = folder / ("idle" if real_gpu else "described")
    return os.pathsep.join(filter(None, [str(folder), str(nvml), os.environ.get("LD_LIBRARY_PATH")]))


@functools.cache
def built():
    need(Path("/usr/include/infiniband/verbs.h").exists(), "libibverbs-dev is not installed")
    real_nvml = libraries.find("libnvidia-ml.so.1", os.environ)
    inputs = [path.read_bytes() for path in [*sorted(SOURCE.iterdir()), Path(__file__)]]
    folder = cached("soft-fabric") / hashlib.sha256(repr([inputs, real_nvml]).encode()).hexdigest()[:12]
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            _build(Path(scratch, "new"), real_nvml)
            try:
                Path(scratch, "new").rename(folder)
            except OSError:  # another test process may have been faster
                if not folder.exists():
                    raise
    return folder


def _build(folder, real_nvml):
    linking = "-Wl,-soname,libibverbs.so.1,-Bsymbolic,--version-script=versions.map"
    _compile(folder / "libibverbs.so.1", *VERBS, linking, "-pthread", "-ldl")
    (folder / "libibverbs.so").symlink_to("libibverbs.so.1")  # NCCL tries this name first
    _compile(folder / "libmlx5.so", "mlx5.c", "-Wl,--version-script=mlx5.map")
    _compile(folder / "described/libnvidia-ml.so.1", "nvml_described.c")
    if real_nvml:
        # Linked against the real file, the shim would record that file's soname, which is its own name.
        alias = folder / "idle" / REAL_NVML
        _compile(alias, "-xc", os.devnull)
        linking = ["-Wl,--no-as-needed,-rpath,$ORIGIN", f"-L{alias.parent}", f"-l:{REAL_NVML}"]
        _compile(folder / "idle/libnvidia-ml.so.1", "nvml_idle.c", *linking)
        alias.unlink()
        alias.symlink_to(real_nvml)


def _compile(target, *arguments):
    target.parent.mkdir(parents=True, exist_ok=True)
    flags = ["-shared", "-fPIC", "-O1", "-Wall", "-fno-strict-aliasing"]
    subprocess.run([need_program("gcc"), *flags, "-o", target, *arguments], cwd=SOURCE, check=True)
