"""Runs a test in a process whose libcuda.so.1 is `driver.Driver`, so that the real bindings call that."""

import ctypes
import gc
import inspect
import multiprocessing
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import cache, wraps
from importlib import import_module
from pathlib import Path

import pytest

from accy.backends.cuda import driver as loader
from accy.backends.cuda import runtime
from tests.backends.cuda.stand_in.driver import SIGNATURES, Driver

drivers = []


def on_stand_in(test):
    """The test's first parameter is a fresh driver. The bindings load one library for good, hence the process."""

    @wraps(test)
    def forwarded(**parameters):
        _process().submit(_run, test.__module__, test.__name__, parameters).result()

    signature = inspect.signature(test)
    forwarded.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
    return forwarded


@cache
def _process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def install_driver():
    """A fresh stand-in becomes this process's driver."""
    _library()
    # What the last test left goes back to its own driver.
    gc.collect()
    drivers[:] = [driver := Driver()]
    loader._unusable_reason.cache_clear()
    loader.FORK_GUARD.owner = None
    runtime._devices.cache_clear()
    return driver


def _run(module, name, parameters):
    driver = install_driver()
    try:
        getattr(import_module(module), name).__wrapped__(driver, **parameters)
    except pytest.fail.Exception as failure:
        raise AssertionError(str(failure)) from None
    finally:
        gc.collect()
        assert not driver.broken_rules, driver.broken_rules


@cache
def _library():
    """Once it is loaded, the dynamic linker gives it to whoever asks for that name, even if there is a real one."""
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_name("libcuda.c"), f"{folder}/libcuda.so.1"
        subprocess.run(["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", source, "-o", built], check=True)
        library = ctypes.CDLL(built)
    functions = {name: _callback(name, types) for name, types in SIGNATURES.items()}
    functions["cuGetProcAddress"] = library.cuGetProcAddress_v2

    @ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int)
    def find_function(name, version):
        return ctypes.cast(functions.get(name.decode()), ctypes.c_void_p).value

    ctypes.c_void_p.in_dll(library, "find_function").value = ctypes.cast(find_function, ctypes.c_void_p).value
    return library, find_function


def _callback(name, types):
    return ctypes.CFUNCTYPE(ctypes.c_int, *types)(lambda *arguments: drivers[-1].answer(name, arguments))
