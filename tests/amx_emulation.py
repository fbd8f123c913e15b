"""Makes this process look and act as if it ran on a Xeon with AMX.

``python -m pytest -p amx_emulation`` runs any of the tests so.
"""

import ctypes
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest import mock

import pytest
from llvmlite import binding

from remx import system
from remx.backends.cpu import isa


@cache
def emulator():
    compiler = shutil.which("cc")
    if not (compiler and sys.platform == "linux" and isa.host().has("avx512bf16")):
        pytest.skip("needs AMX, or else Linux, AVX-512 BF16 and a C compiler")
    if binding.get_host_cpu_features().get("amx-tile"):
        pytest.skip("AMX is turned off, and cannot be emulated where it exists")
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_suffix(".c"), Path(folder, "amx.so")
        subprocess.run([compiler, "-O2", "-mavx512f", "-shared", "-fPIC", source, "-o", built], check=True)
        return ctypes.CDLL(str(built))


def counter(name):
    return ctypes.c_long.in_dll(emulator(), name).value


@contextmanager
def as_xeon(permitted=True):
    """What the processor and the system say of themselves. Nothing is emulated."""
    features = {**binding.get_host_cpu_features(), "amx-tile": True, "amx-bf16": True}
    with (
        mock.patch.object(binding, "get_host_cpu_features", lambda: features),
        mock.patch.object(binding, "get_host_cpu_name", lambda: "sapphirerapids"),
        mock.patch.object(system, "permit_amx", lambda: permitted),
        mock.patch.object(isa, "_widest_within", cache(isa._widest_within.__wrapped__)),
    ):
        yield


@contextmanager
def amx():
    """The real unit where there is one, and else the emulator. Yields whether this call began an emulation."""
    if isa.host().has("amx-bf16"):
        yield False
        return
    emulator().install()
    try:
        with as_xeon():
            yield True
    finally:
        emulator().uninstall()


@pytest.fixture(scope="session", autouse=True)
def everything_on_amx():
    with amx():
        yield
