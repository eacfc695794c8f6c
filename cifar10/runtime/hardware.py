"""Hardware detection, and the process settings that must precede importing TensorFlow."""

import contextlib
import ctypes
import functools
import gc
import mmap
import os
import platform
import re
import sys

from cifar10.errors import InputError
from cifar10.terminal import format_install_hint, suppress_stderr

_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")


def count_cores() -> int:
    """Return the usable core count, respecting CPU affinity and container quotas."""
    import joblib

    return joblib.cpu_count()


def get_cpu_name() -> str:
    import archspec.cpu

    return (archspec.cpu.brand_string() or platform.machine()).strip()


def cpu_has_bfloat16() -> bool:
    """Return whether the CPU has bfloat16 instructions and oneDNN is allowed to use them."""
    # The source of `np.show_runtime`. NumPy queries the CPU directly, so it works on every OS.
    from numpy._core._multiarray_umath import __cpu_features__

    max_isa = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA") or "ALL"
    return (
        __cpu_features__.get("AVX512BF16", False)
        and os.environ.get("TF_ENABLE_ONEDNN_OPTS", "1").lower() not in ("0", "false")
        and re.search("BF16|FP16|AMX|AVX10|ALL|DEFAULT", max_isa.upper()) is not None
    )


def diagnose_unused_gpu() -> str | None:
    """Return a hint if NVIDIA's driver reports a GPU. Call it when TensorFlow detects none."""
    count = ctypes.c_int()
    with contextlib.suppress(OSError):
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
        driver.cuInit(0)
        driver.cuDeviceGetCount(ctypes.byref(count))
    if not count.value:
        return None
    if os.name == "nt":
        return "The GPU is idle: on Windows, TensorFlow can use it only inside WSL2."
    return f"The GPU is idle: TensorFlow lacks its CUDA libraries. {format_install_hint('cuda')}"


@functools.cache
def load_tensorflow() -> None:
    """Import TensorFlow, configured for speed and with its startup logs suppressed."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    if _IS_X86:  # TensorFlow enables oneDNN only on recent CPUs, but it is faster with AVX2 too
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    if "keras" not in sys.modules:
        os.environ["KERAS_BACKEND"] = "tensorflow"
    tune_heap()
    # The first messages come from C++ before any log level applies.
    with suppress_stderr(), contextlib.ExitStack() as stack:
        if gc.isenabled():  # collections during the import rescan the heap and free nothing
            gc.disable()
            stack.callback(gc.enable)
        import keras
        import tensorflow as tf
    tf.get_logger().setLevel("ERROR")
    if keras.backend.backend() != "tensorflow":
        raise InputError("Keras is running on another backend. Set KERAS_BACKEND=tensorflow.")


def keep_freed_memory() -> ctypes.CDLL | None:
    """Stop glibc from unmapping large tensors, which causes page faults at every step."""
    if platform.libc_ver()[0] != "glibc":
        return None
    libc = ctypes.CDLL(None)
    trim_threshold, mmap_max = -1, -4
    libc.mallopt(trim_threshold, -1)
    libc.mallopt(mmap_max, 0)
    return libc


@functools.cache
def tune_heap() -> None:
    """Call this before starting threads, or they get separate arenas without these settings."""
    if not (libc := keep_freed_memory()):
        return
    arena_max = -8
    libc.mallopt(arena_max, 1)
    import resource

    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        return  # under `ulimit -v`, even untouched pages count toward the limit
    # Grow the heap and request huge pages for it. Only touched pages use physical memory.
    libc.valloc.restype = ctypes.c_void_p
    size = ctypes.c_size_t(3 * 2**30)
    if block := ctypes.c_void_p(libc.valloc(size)):
        libc.madvise(block, size, mmap.MADV_HUGEPAGE)
        libc.free(block)
