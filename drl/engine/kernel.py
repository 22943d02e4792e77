"""Write a kernel as LLVM IR, and turn kernels into machine code for this CPU.

Every kernel is `i64 (ptr operands, i64 part, i64 parts)`. It finds its addresses in the table
`operands`, does one part of its work, and returns 0 unless an index was out of range.
"""

import functools
import hashlib
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import llvmlite.binding as llvm

Operand = str | int


class Machine(NamedTuple):
    triple: str
    cpu: str
    features: str

    @property
    def lanes(self) -> int:
        """Floats in a vector register."""
        features = self.features.split(",")
        return 16 if "+avx512f" in features else 8 if "+avx" in features else 4

    @property
    def registers(self) -> int:
        return 16 if self.triple.startswith("x86") and self.lanes < 16 else 32


@functools.cache
def host() -> Machine:
    features = llvm.get_host_cpu_features().flatten()
    return Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


class Kernel:
    def __init__(self) -> None:
        self.operands: list[Any] = []
        self.declarations: set[str] = set()
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._count, self.block = 0, "start"

    def name(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def let(self, instruction: str) -> str:
        self.do(f"%{(name := self.name())} = {instruction}")
        return f"%{name}"

    def once(self, instruction: str) -> str:
        """`let`, ahead of all loops."""
        self._entry.append(f"%{(name := self.name())} = {instruction}")
        return f"%{name}"

    def pointer(self, operand: Any) -> str:
        """The address that the program puts in the table for `operand`."""
        self.operands.append(operand)
        entry = self.once(f"getelementptr i64, ptr %operands, i64 {len(self.operands) - 1}")
        return self.once(f"load ptr, ptr {entry}")

    def offset(self, pointer: str, kind: str, *terms: tuple[Operand, int]) -> str:
        """`pointer`, moved on by each index times its stride."""
        for index, stride in terms:
            if stride and index != 0:
                count = self.let(f"mul i64 {index}, {stride}") if stride != 1 else index
                pointer = self.let(f"getelementptr {kind}, ptr {pointer}, i64 {count}")
        return pointer

    def intrinsic(self, name: str, result: str, kind: str, *arguments: str) -> str:
        """`kind`, which all arguments have, is a vector such as <8 x float>."""
        width, _, scalar = kind.strip("<>").split()
        suffix = {"float": "f32", "double": "f64"}.get(scalar, scalar)
        function = f"{result} @llvm.{name}.v{width}{suffix}"
        self.declarations.add(f"declare {function}({', '.join([kind] * len(arguments))})")
        return self.let(f"call {function}({', '.join(f'{kind} {a}' for a in arguments)})")

    def shuffle(self, kind: str, a: str, b: str, lanes: Iterable[int]) -> str:
        mask = [f"i32 {lane}" for lane in lanes]
        return self.let(
            f"shufflevector {kind} {a}, {kind} {b}, <{len(mask)} x i32> <{', '.join(mask)}>"
        )

    def read(self, pointer: str, scalar: str, width: int, stride: int) -> str:
        """A vector of `width` entries that lie `stride` apart."""
        if stride == 1 or width == 1:
            return self.let(f"load <{width} x {scalar}>, ptr {pointer}, align 1")
        if stride == 0:
            single = self.read(pointer, scalar, 1, 1)
            return self.shuffle(f"<1 x {scalar}>", single, "poison", [0] * width)
        return self.gather(
            [self.offset(pointer, scalar, (i, stride)) for i in range(width)], scalar
        )

    def gather(self, pointers: Sequence[str], scalar: str) -> str:
        vector, kind = "poison", f"<{len(pointers)} x {scalar}>"
        for lane, pointer in enumerate(pointers):
            entry = self.let(f"load {scalar}, ptr {pointer}, align 1")
            vector = self.let(f"insertelement {kind} {vector}, {scalar} {entry}, i32 {lane}")
        return vector

    def write(self, vector: str, pointer: str, scalar: str, width: int, stride: int) -> None:
        if stride == 1 or width == 1:
            return self.do(f"store <{width} x {scalar}> {vector}, ptr {pointer}, align 1")
        for lane in range(width):
            entry = self.let(f"extractelement <{width} x {scalar}> {vector}, i32 {lane}")
            self.do(f"store {scalar} {entry}, ptr {self.offset(pointer, scalar, (lane, stride))}")

    def label(self, name: str) -> None:
        self.do(f"{name}:")
        self.block = name

    @contextmanager
    def when(self, condition: str) -> Iterator[None]:
        then, after = self.name(), self.name()
        self.do(f"br i1 {condition}, label %{then}, label %{after}")
        self.label(then)
        yield
        self.do(f"br label %{after}")
        self.label(after)

    def repeat(
        self,
        start: Operand,
        stop: Operand,
        step: int,
        body: Callable[..., Sequence[str] | None],
        carried: Sequence[tuple[str, str]] = (),
    ) -> Sequence[str]:
        """`body(index, *values)` at least once. It returns the `carried` (type, value)s anew."""
        if isinstance(start, int) and isinstance(stop, int) and start + step >= stop:
            return body(start, *(value for _, value in carried)) or ()
        before, top, after = self.block, self.name(), self.name()
        self.do(f"br label %{top}")
        self.label(top)
        variables = [("i64", str(start)), *carried]
        names, place = [f"%{self.name()}" for _ in variables], len(self._lines)
        results = body(*names) or ()
        following = self.let(f"add i64 {names[0]}, {step}")
        self._lines[place:place] = [
            f"{name} = phi {kind} [{first}, %{before}], [{later}, %{self.block}]"
            for name, (kind, first), later in zip(
                names, variables, (following, *results), strict=True
            )
        ]
        more = self.let(f"icmp slt i64 {following}, {stop}")
        self.do(f"br i1 {more}, label %{top}, label %{after}")
        self.label(after)
        return results

    def in_pieces(
        self, count: int, size: int, body: Callable[[Operand, int], None], shared: bool = False
    ) -> None:
        """`body(start, length)` over `count` entries: whole pieces of `size`, then the rest.

        If `shared`, each of the kernel's parts takes a run of the pieces.
        """
        whole, rest = divmod(count, size)
        if not shared:
            if whole:
                self.repeat(0, whole * size, size, lambda start: body(start, size))
            return body(whole * size, rest) if rest else None
        following = self.let("add i64 %part, 1")
        edges = [self.let(f"mul i64 {part}, {whole + bool(rest)}") for part in ("%part", following)]
        low, high = (
            self.let(f"mul i64 {self.let(f'sdiv i64 {e}, %parts')}, {size}") for e in edges
        )
        last = self.let(f"icmp eq i64 {following}, %parts")
        high = self.let(f"select i1 {last}, i64 {whole * size}, i64 {high}")
        if whole:
            with self.when(self.let(f"icmp slt i64 {low}, {high}")):
                self.repeat(low, high, size, lambda start: body(start, size))
        if rest:
            with self.when(last):
                body(whole * size, rest)

    def finish(self, result: Operand = 0) -> None:
        self.do(f"ret i64 {result}")
        self.body = "\n".join([*self._entry, "br label %start", "start:", *self._lines])
        self.symbol = "k" + hashlib.sha256(self.body.encode()).hexdigest()[:24]


def object_code(kernels: Iterable[Kernel], machine: Machine) -> bytes:
    """The kernels spell out their vectors, so LLVM's slow optimiser has nothing to add."""
    lines = sorted({line for kernel in kernels for line in kernel.declarations})
    signature = "(ptr %operands, i64 %part, i64 %parts) #0"
    lines += [f"define i64 @{k.symbol}{signature} {{\n{k.body}\n}}" for k in kernels]
    lines.append('attributes #0 = { nounwind "min-legal-vector-width"="512" }')
    module = llvm.parse_assembly("\n".join(lines))
    module.triple = machine.triple
    module.verify()
    return bytes(_target(machine).emit_object(module))


def _target(machine: Machine) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(machine.triple).create_target_machine(
        machine.cpu, machine.features, opt=2, jit=True
    )


_addresses: dict[str, int] = {}
_libraries: list[Any] = []
_building = threading.Lock()


def addresses(kernels: Sequence[Kernel]) -> list[int]:
    """Of the kernels' machine code, which is built once and lasts as long as the process."""
    with _building:
        if new := {k.symbol: k for k in kernels if k.symbol not in _addresses}:
            code = object_code(list(new.values()), host())
            library = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target(host()))
            library.add_object_file(llvm.ObjectFileRef.from_data(code))
            library.finalize_object()
            _libraries.append(library)
            _addresses.update({symbol: library.get_function_address(symbol) for symbol in new})
    return [_addresses[kernel.symbol] for kernel in kernels]
