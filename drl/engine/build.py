"""The compiler's process: `python build.py <program.py> <library.so> <threads> <tuned|plain>`.

It runs apart from training so that the compiler's imports and memory end with the build. A tuned
build changes Inductor's internals. If a later torch breaks that, the plain build is used.
"""

import os
import runpy
import signal
import sys
import threading
from typing import Any

import torch
from torch._inductor import aot_compile
from torch.fx.experimental.proxy_tensor import make_fx

_LONG_LOOP = 1000
_MOST_FIXED_VALUES = 2**22  # An update that needs more allocates as it goes.


def build(program_path: str, library_path: str, threads: int) -> None:
    torch.set_num_threads(threads)
    program = runpy.run_path(program_path)
    inputs = tuple(torch.empty(length, dtype=dtype) for length, dtype in program["INPUTS"])
    options = {
        "aot_inductor.output_path": library_path,
        "aot_inductor.precompile_headers": False,  # Each build starts from an empty folder.
        "compile_threads": 1,
        "cpp.threads": threads,
        "cpp.use_decompose_tanh": True,  # Through exp: faster, and as exact in absolute terms.
        "cpp.vec_isa_ok": True,  # Trust the CPU's flags; probing them compiles for seconds.
        "fallback_random": True,  # Draw from torch's generator, which checkpoints save.
    }
    with torch.no_grad():
        graph = make_fx(program["step"], tracing_mode="fake")(*inputs)
        aot_compile(torch.export.export(graph, inputs).module(), inputs, options=options)


def use_product_kernels() -> None:
    """Lower `bmm` to Inductor's own kernels.

    Its public way to them is autotuning, which picks by the clock, so that two builds of one
    program could round differently.
    """
    from torch._inductor import cpp_builder, ir, lowering
    from torch._inductor.codegen.cpp import CppScheduling
    from torch._inductor.codegen.cpp_bmm_template import CppBmmTemplate
    from torch._inductor.kernel.mm_common import mm_args

    library_bmm = lowering.lowerings[torch.ops.aten.bmm.default]
    usual_can_fuse = CppScheduling.can_fuse_vertical
    usual_flags = cpp_builder._get_optimization_cflags

    def bmm(*operands: Any) -> Any:
        columns, dtype = operands[1].get_size()[-1], operands[1].get_dtype()
        if columns % 16 or dtype != torch.float32:
            return library_bmm(*operands)
        extern: Any = ir.ExternKernel
        dense = [extern.require_contiguous_strides(extern.realize_input(x)) for x in operands]
        *_, layout, left, right = mm_args(*dense)
        choices: list[Any] = []
        CppBmmTemplate.add_choices(choices, layout, [left, right])
        return choices[0].output_node()

    def can_fuse(self: Any, first: Any, second: Any) -> bool:
        # The kernel fails to build if it must keep the bare product as well as what it absorbs.
        if first.is_template():
            together = {*first.get_nodes(), *second.get_nodes()}
            (product,) = first.get_nodes()[0].get_outputs()
            if any(user.node not in together for user in product.users):
                return False
        return usual_can_fuse(self, first, second)

    def flags(*args: Any, **kwargs: Any) -> Any:
        # Otherwise GCC stores the kernels' accumulators on every pass: three times slower.
        result: Any = usual_flags(*args, **kwargs)
        if cpp_builder.is_gcc():
            compiler_flags = result[0] if isinstance(result, tuple) else result
            compiler_flags.append("fno-tree-loop-distribute-patterns")
        return result

    lowering.lowerings[torch.ops.aten.bmm.default] = bmm
    CppScheduling.can_fuse_vertical = can_fuse  # type: ignore[method-assign]
    cpp_builder._get_optimization_cflags = flags


def use_fixed_memory() -> None:
    """Give each temporary a lasting place, by way of Inductor's option to put them on the stack.

    Allocating them is a quarter of a small update, and moves a large one's data between cores.
    """
    from torch._inductor import config
    from torch._inductor.codegen import cpp_wrapper_cpu_array_ref as wrapper

    allocate = wrapper.CppWrapperCpuArrayRef.make_allocation

    def allocate_once(self: Any, name: str, *args: Any, **kwargs: Any) -> Any:
        definition = allocate(self, name, *args, **kwargs)
        if name in self.stack_allocated_buffers:
            lines = self.wrapper_call._lines
            assert f" {name}_storage[" in lines[-1]
            # BLAS rounds by alignment, which therefore must not differ between processes.
            lines[-1] = f"alignas(64) static thread_local {lines[-1]}"
        return definition

    config.aot_inductor.allow_stack_allocation = True
    wrapper.MAX_STACK_ALLOCATION_SIZE = _MOST_FIXED_VALUES
    wrapper.CppWrapperCpuArrayRef.make_allocation = allocate_once  # type: ignore[method-assign]


def hoist_scalars() -> None:
    """Inductor would work out a scalar, such as Adam's step size, again for each weight."""
    from torch._inductor import ir

    usual = ir.StorageBox.should_realize_on_reuse

    def should_realize(self: Any, users: int, **kwargs: Any) -> bool:
        scalar = isinstance(self.data, ir.Pointwise) and self.get_numel() == 1
        worth_it = scalar and users > _LONG_LOOP and self.num_reads() > 1
        return worth_it or usual(self, users, **kwargs)

    ir.StorageBox.should_realize_on_reuse = should_realize  # type: ignore[method-assign]


def _die_with_parent() -> None:
    os.read(0, 1)  # The parent holds the other end open for as long as it waits.
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=_die_with_parent, daemon=True).start()
    if sys.argv[4] == "tuned":
        if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
            sys.exit("The tuned build has been checked on x86 only.")
        use_product_kernels()
        use_fixed_memory()
        hoist_scalars()
    build(sys.argv[1], sys.argv[2], int(sys.argv[3]))
