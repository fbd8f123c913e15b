"""What the processor offers: its instruction set and its caches."""

import os
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from remx import system
from remx.errors import ParameterError, UnsupportedError

CACHE_LINE = 64

AHEAD = 512
"""How many elements on a stream is prefetched. Left to the processor, it may run at a third of the speed of memory."""


@dataclass(frozen=True)
class InstructionSet:
    """A family of vector instructions, and what LLVM is told in order to generate them."""

    name: str
    vector_bytes: int
    registers: int
    triple: str
    cpu: str
    features: str
    spare_adders: bool = False
    """Whether vector additions have pipes of their own, beside those that multiply."""

    @property
    def lanes(self) -> int:
        """How many float32 fill a register."""
        return self.vector_bytes // 4

    def has(self, feature: str) -> bool:
        """Whether code may use the LLVM feature of this name."""
        return f"+{feature}" in self.features.split(",")


_X86 = "x86_64-unknown-linux-gnu"
_AVX2 = "+avx,+avx2,+fma,+f16c,+bmi,+bmi2"
_AVX512 = f"{_AVX2},+avx512f,+avx512vl,+avx512bw,+avx512dq"
_AMX_NEEDS = {"+amx-tile", "+amx-bf16", "+avx512bf16"}

BASELINE = InstructionSet("baseline", 16, 16, _X86, "x86-64", "+sse2")
AVX2 = InstructionSet("avx2", 32, 16, _X86, "x86-64-v3", _AVX2)
AVX512 = InstructionSet("avx512", 64, 32, _X86, "x86-64-v4", _AVX512)
NEON = InstructionSet("neon", 16, 32, "aarch64-unknown-linux-gnu", "generic", "+neon")

_X86_WITHIN = {
    "amx": (AVX512, AVX2, BASELINE),
    "avx512": (AVX512, AVX2, BASELINE),
    "avx2": (AVX2, BASELINE),
    "baseline": (BASELINE,),
}


def host() -> InstructionSet:
    """The widest instruction set that this processor has, and that the system and ``REMX_MAX_ISA`` allow."""
    return _widest_within(os.environ.get("REMX_MAX_ISA") or "amx")


@cache
def _widest_within(limit: str) -> InstructionSet:
    from llvmlite import binding

    allowed = _X86_WITHIN.get(limit.lower())
    if allowed is None:
        raise ParameterError(f"REMX_MAX_ISA must be one of {', '.join(_X86_WITHIN)}, not {limit!r}")
    triple = binding.get_process_triple()
    if triple.startswith(("aarch64", "arm64")):
        return replace(NEON, triple=triple)
    if not triple.startswith("x86_64"):
        raise UnsupportedError(f"kernels are generated for x86-64 and arm64, not for {triple}")
    present = {f"+{name}" for name, enabled in binding.get_host_cpu_features().items() if enabled}
    widest = next(isa for isa in allowed if present.issuperset(isa.features.split(",")))
    extras = ",+avx512bf16" if widest is AVX512 and "+avx512bf16" in present else ""
    vnni = "+avx512vnni" if widest is AVX512 else "+avxvnni"
    extras += f",{vnni}" if widest is not BASELINE and vnni in present else ""
    extras += ",+prfchw" if widest is not BASELINE and "+prfchw" in present else ""
    if limit.lower() == "amx" and widest is AVX512 and present >= _AMX_NEEDS and system.permit_amx():
        extras += ",+amx-tile,+amx-bf16"
    zen = binding.get_host_cpu_name().startswith("znver") and widest is not BASELINE
    return replace(widest, triple=triple, features=widest.features + extras, spare_adders=zen)


@dataclass(frozen=True)
class Caches:
    """Bytes of data cache at each level. The defaults are modest, for systems that do not publish theirs."""

    level1: int = 32 << 10
    level2: int = 512 << 10
    level3: int = 8 << 20


@cache
def caches() -> Caches:
    """The data caches that one core of this processor reads through."""
    sizes = {}
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        try:
            kind, level, size = ((folder / name).read_text().strip() for name in ("type", "level", "size"))
        except OSError:
            continue
        if kind != "Instruction" and level in ("1", "2", "3"):
            sizes[f"level{level}"] = int(size.removesuffix("K")) << 10
    return Caches(**sizes)
