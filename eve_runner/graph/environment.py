"""The numeric environment: what besides its inputs can change a step's bits. Described without loading torch."""

import os
import platform
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path

from eve_runner.spec.tables import Mode
from eve_store import Record

LIBRARIES = ("numpy", "scipy", "tokenizers", "torch", "transformers")
ISA_FLAGS = ("avx", "amx", "fma", "f16c", "sse", "ssse", "asimd", "sve", "bf16", "i8mm")
# Each of these makes a library choose other kernels than the processor alone would.
ISA_CAPS = ("ATEN_CPU_CAPABILITY", "DNNL_MAX_CPU_ISA", "ONEDNN_MAX_CPU_ISA")
OVERRIDES = (
    *ISA_CAPS,
    "DNNL_DEFAULT_FPMATH_MODE",
    "ONEDNN_DEFAULT_FPMATH_MODE",
    "MKL_CBWR",
    "MKL_ENABLE_INSTRUCTIONS",
    "NPY_DISABLE_CPU_FEATURES",
    "OPENBLAS_CORETYPE",
)


class Environment(Record, tag="eve.environment.v1", frozen=True):
    libraries: dict[str, str]
    device: str
    processor: str
    instruction_set: list[str]
    overrides: dict[str, str]
    mode: Mode
    kernels: str
    threads: int


def describe(mode: Mode, threads: int) -> Environment:
    processor, flags = _processor()
    return Environment(
        libraries=_libraries(),
        device="cpu",
        processor=processor,
        instruction_set=flags,
        overrides={name: os.environ[name] for name in OVERRIDES if name in os.environ},
        mode=mode,
        kernels="onednn" if mode != "reference" and has_onednn() else "stock",
        threads=thread_count(threads),
    )


def thread_count(threads: int) -> int:
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return threads or available or 1


def has_onednn() -> bool:
    """Whether torch's builds for this platform carry oneDNN's prepacked FP32 products."""
    return platform.machine() in ("x86_64", "AMD64") and sys.platform != "darwin"


def has_bfloat16() -> bool:
    """Whether the processor multiplies BF16 natively, and the libraries are free to use that."""
    return bool({"avx512_bf16", "amx_bf16"} & set(_processor()[1])) and not any(name in os.environ for name in ISA_CAPS)


@contextmanager
def numeric_settings(threads: int) -> Iterator[None]:
    """Hold the loaded libraries to `threads` and to plain FP32, then give the caller's settings back."""
    from threadpoolctl import threadpool_limits

    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            matmul = torch.backends.mkldnn.matmul
            stack.callback(setattr, matmul, "fp32_precision", matmul.fp32_precision)
            torch.set_num_threads(threads)
            torch.set_default_dtype(torch.float32)
            matmul.fp32_precision = "ieee"
            stack.enter_context(torch.autocast("cpu", enabled=False))
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.no_grad())
        stack.enter_context(threadpool_limits(threads, user_api="blas"))
        yield


@cache
def _libraries() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES}


@cache
def _processor() -> tuple[str, list[str]]:
    """The processor's model, on which the libraries' blocking depends, and its vector extensions."""
    cpuinfo = Path("/proc/cpuinfo")
    if not cpuinfo.exists():
        return f"{platform.machine()} {platform.processor()}", []
    first = cpuinfo.read_text().partition("\n\n")[0]
    facts = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in first.splitlines())}
    name = " ".join(facts[key] for key in ("model name", "cpu family", "model", "CPU part") if key in facts)
    flags = (facts.get("flags") or facts.get("Features", "")).split()
    return f"{platform.machine()} {name}", sorted(flag for flag in flags if flag.startswith(ISA_FLAGS))
