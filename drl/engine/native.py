"""Run a trace as machine code on the CPU, built once by AOTInductor and cached on disk."""

import hashlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path

import torch
from filelock import FileLock
from torch import Tensor

from drl.engine.source import write_program
from drl.engine.trace import Trace

_BUILDER = Path(__file__).with_name("build.py")


class CannotCompile(Exception):
    pass


def cache_folder() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("DRL_CACHE_DIR") or user_cache / "drl").absolute()


def compile_trace(trace: Trace, notify: Callable[[str], None]) -> Callable[[], list[Tensor]]:
    # Checked before the cache, so that a warm cache never changes which engine runs.
    compiler = os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")
    if os.name != "posix" or not shutil.which(compiler):
        raise CannotCompile(f"no C++ compiler was found ({compiler})")
    program = write_program(trace)
    try:
        library = _cached_library(program.text, notify)
    except OSError as error:
        raise CannotCompile(f"the cache is not writable ({error}); set DRL_CACHE_DIR") from None
    runner = torch._C._aoti.AOTIModelContainerRunnerCpu(str(library), 1)
    # The library writes its next outputs over these.
    return lambda: [output.clone() for output in runner.run(program.inputs)]


def _cached_library(text: str, notify: Callable[[str], None]) -> Path:
    ingredients = (text, _BUILDER.read_text(), torch.__version__, torch.get_num_threads(), _cpu())
    folder = cache_folder() / hashlib.sha256(repr(ingredients).encode()).hexdigest()[:24]
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        for library in folder.glob("*.so"):
            if library.name == _checksum_name(library):
                return library
        notify("Compiling the update. This happens once for each network shape.")
        return _build(text, folder)


def _checksum_name(library: Path) -> str:
    """Loading a damaged library would crash, so its name vouches for its contents."""
    return f"{zlib.crc32(library.read_bytes()):08x}.so"


def _cpu() -> str:
    """Builds use `-march=native`, and a cluster may share one cache among different CPUs."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    features = {line for line in lines if line.startswith(("model name", "flags", "Features"))}
    return f"{platform.machine()} {platform.libc_ver()} {sorted(features)}"


def _build(text: str, folder: Path) -> Path:
    for kind in ("tuned", "plain"):
        log = folder / f"{kind}.log"
        # Inductor does not quote paths, so it is shown none that could have a space in it.
        with tempfile.TemporaryDirectory(prefix="drl-build-") as scratch:
            work = Path(scratch)
            (work / "torch").symlink_to(Path(torch.__file__).parent)
            (work / "program.py").write_text(text)
            status = _run_builder(work, kind, log)
            if status == 0:
                arriving = Path(shutil.copyfile(work / "step.so", folder / "arriving"))
                return arriving.replace(folder / _checksum_name(arriving))
        if status < 0:  # Killed from outside, which says nothing about the tuning.
            break
    raise CannotCompile(f"the build failed (see {log})")


def _run_builder(work: Path, kind: str, log: Path) -> int:
    arguments: list[str | Path] = [
        work / "program.py",
        work / "step.so",
        str(torch.get_num_threads()),
        kind,
    ]
    path = os.pathsep.join([str(work), *filter(None, [os.environ.get("PYTHONPATH")])])
    with (
        log.open("w") as output,
        subprocess.Popen(
            [sys.executable, "-P", _BUILDER, *arguments],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            cwd=work,
            env={**os.environ, "TORCHINDUCTOR_CACHE_DIR": str(work / "cache"), "PYTHONPATH": path},
            start_new_session=True,
        ) as builder,
    ):
        return builder.wait()
