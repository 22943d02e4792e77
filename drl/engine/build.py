"""The compiler's process: `python build.py <program.py> <library.so> <threads>`.

It runs apart from training so that the compiler's imports and memory end with the build.
"""

import os
import runpy
import signal
import sys
import threading

import torch
from torch._inductor import aot_compile
from torch.fx.experimental.proxy_tensor import make_fx


def build(program_path: str, library_path: str, threads: int) -> None:
    torch.set_num_threads(threads)
    program = runpy.run_path(program_path)
    inputs = tuple(torch.empty(length, dtype=dtype) for length, dtype in program["INPUTS"])
    options = {
        "aot_inductor.output_path": library_path,
        "aot_inductor.precompile_headers": False,  # Each build starts from an empty folder.
        "compile_threads": 1,
        "cpp.threads": threads,
        "cpp.vec_isa_ok": True,  # Trust the CPU's flags; probing them compiles for seconds.
        "fallback_random": True,  # Draw from torch's generator, which checkpoints save.
    }
    with torch.no_grad():
        graph = make_fx(program["step"], tracing_mode="fake")(*inputs)
        aot_compile(torch.export.export(graph, inputs).module(), inputs, options=options)


def _die_with_parent() -> None:
    os.read(0, 1)  # The parent holds the other end open for as long as it waits.
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=_die_with_parent, daemon=True).start()
    build(sys.argv[1], sys.argv[2], int(sys.argv[3]))
