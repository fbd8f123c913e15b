"""LLVM at work: IR text becomes object code, and object code becomes functions of this process."""

from collections.abc import Mapping
from functools import cache

from llvmlite import binding as llvm

from remx import system
from remx.backends.cpu.isa import InstructionSet

LLVM_VERSION: tuple[int, ...] = llvm.llvm_version_info

# Unloading frees the code, but the linker keeps a few kilobytes for every library it ever held. So each linker takes
# a limited number, and goes away with the last of them.
_LIBRARIES_PER_LINKER = 64

# llvmlite holds this lock during each of its calls, finalisers included. Taking it around a fork keeps the child from
# inheriting a call that is half done.
_lock = llvm.ffi.lib._lock
system.at_fork(before=_lock.__enter__, in_parent=_lock.__exit__, in_child=_lock.__exit__)

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
llvm.initialize_native_asmparser()


def compile_object(source: str, isa: InstructionSet) -> bytes:
    """Optimise a module of LLVM IR and translate it to an object file."""
    with _lock:
        machine = _machine(isa)
        # A context never frees its types and constants, so each module gets its own.
        with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
            module.data_layout = str(machine.target_data)
            module.verify()
            with (
                llvm.create_pipeline_tuning_options(speed_level=1) as options,
                llvm.create_pass_builder(machine, options) as builder,
            ):
                passes = builder.getModulePassManager()
                passes.run(module, builder)
                # Closing a pass manager the usual way never reaches this method, and leaks 50 KB each time.
                llvm.newpassmanagers.NewPassManager._dispose(passes)
                passes.detach()
            code: bytes = machine.emit_object(module)
            return code


class Function:
    """A function of an object file, loaded into this process. Its code is freed when this object is."""

    def __init__(self, code: bytes, name: str, imports: Mapping[str, int] | None = None) -> None:
        library = llvm.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol(name)
        for symbol, address in (imports or {}).items():
            library.import_symbol(symbol, address)
        with _lock:
            linker, library_name = _linkers.next_library()
            self._library = library.link(linker, library_name)
        self.address: int = self._library[name]


class _Linkers:
    """The current linker. A library keeps the one that loaded it alive."""

    def __init__(self) -> None:
        self._libraries = 0

    def next_library(self) -> tuple[llvm.LLJIT, str]:
        if self._libraries % _LIBRARIES_PER_LINKER == 0:
            # JITLink places code and constants side by side, which the small code model relies on.
            self._current = llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
        self._libraries += 1
        return self._current, f"library{self._libraries}"


_linkers = _Linkers()


@cache
def _machine(isa: InstructionSet) -> llvm.TargetMachine:
    llvm.initialize_all_targets()  # Only here, as it brings in 10 MB that a warm cache has no use for.
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(isa.triple)
    return target.create_target_machine(isa.cpu, isa.features, opt=2, reloc="pic", codemodel="small")
