"""Compiles nodes once for each kind of machine, and keeps the result beside Numba's."""

import ctypes
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm
from numba.core import caching, codegen
from numba.core.compiler_lock import global_compiler_lock

from rlverdict.common.files import checksum, write_whole
from rlverdict.jit.tensors.nodes import Node

_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class MachineCode:
    """Each of `functions` takes the address of an array of the buffers' addresses."""

    def __init__(self, object_file: bytes, count: int) -> None:
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(object_file))
        self._engine.finalize_object()
        self.addresses = [self._engine.get_function_address(f"run_{i}") for i in range(count)]
        self.functions = [_SIGNATURE(address) for address in self.addresses]


@lru_cache(maxsize=64)
def machine_code(functions: tuple[tuple[Node, ...], ...]) -> MachineCode:
    # LLVM is not thread-safe. The engine also counts the time under this lock as compiling.
    with global_compiler_lock:
        name = f"step-{checksum(repr((_compiler(), functions)).encode())[:24]}.o"
        with suppress(OSError, RuntimeError):
            expected, _, object_file = (_folder() / name).read_bytes().partition(b"\n")
            if checksum(object_file).encode() == expected:
                return MachineCode(object_file, len(functions))
        object_file = _compiled(functions)
        with suppress(OSError, RuntimeError):  # `jit.compiled` warns if nothing is writable
            write_whole(_folder() / name, checksum(object_file).encode() + b"\n" + object_file)
        return MachineCode(object_file, len(functions))


def _compiled(functions: Sequence[Sequence[Node]]) -> bytes:
    from rlverdict.jit.tensors.emitting import module_of

    machine, module = _machine(), llvm.parse_assembly(str(module_of(functions)))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization, options.loop_unrolling = True, False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return machine.emit_object(module)


def _machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    relocation = "static" if target.name.startswith("x86") else "default"
    return target.create_target_machine(*_processor(), opt=2, reloc=relocation, jit=True)


def _processor() -> tuple[str, str]:
    return llvm.get_host_cpu_name(), codegen.get_host_cpu_features()


@cache
def _compiler() -> list[object]:
    sources = [checksum(path.read_bytes()) for path in sorted(Path(__file__).parent.glob("*.py"))]
    return [llvmlite.__version__, llvm.get_process_triple(), _processor(), sources]


def _folder() -> Path:
    """`NUMBA_CACHE_DIR`, this package's folder or the user's cache: the first that is writable."""
    return Path(caching.CompileResultCacheImpl(_folder).locator.get_cache_path())
