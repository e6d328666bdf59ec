"""The numeric environment: what besides its inputs can change a step's bits. Described without loading torch."""

import os
import platform
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, lru_cache
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from eve_runner.hardware.placement import Placement
from eve_runner.spec.tables import Mode
from eve_store import Record

LIBRARIES = ("numba", "numpy", "scipy", "tokenizers", "torch", "transformers")
MISSING = "not installed"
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
    "NVIDIA_TF32_OVERRIDE",
    "OPENBLAS_CORETYPE",
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE",
)


class Environment(Record, tag="eve.environment.v1", frozen=True):
    """`placement`, `mode` and `kernels` say how the model ran, and are null for a step that has none."""

    libraries: dict[str, str]
    placement: Placement | None
    accelerator: str | None
    processor: str
    instruction_set: list[str]
    overrides: dict[str, str]
    mode: Mode | None
    kernels: str | None
    threads: int

    @property
    def has_model(self) -> bool:
        return None not in (self.placement, self.mode, self.kernels)


def describe(mode: Mode | None, threads: int, placement: Placement | None, declared: Iterable[str] = ()) -> Environment:
    """Describes this process, with the `declared` libraries too. A step without a model has no mode or placement."""
    processor, flags = _processor()
    kernels = None
    if placement is not None:
        kernels = "onednn" if mode != "reference" and placement.is_tunable and has_onednn() else "stock"
    return Environment(
        libraries={name: library_version(name) for name in sorted({*LIBRARIES, *declared})},
        placement=placement,
        accelerator=_accelerator() if placement and placement.device == "cuda" else None,
        processor=processor,
        instruction_set=flags,
        overrides={name: os.environ[name] for name in OVERRIDES if name in os.environ},
        mode=mode,
        kernels=kernels,
        threads=thread_count(threads),
    )


def library_version(name: str) -> str:
    """Gives the version that this process first found, like the module that it has imported."""
    try:
        return _version(name)
    except PackageNotFoundError:
        return MISSING


def thread_count(threads: int) -> int:
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return threads or available or 1


def has_onednn() -> bool:
    """Tells whether torch's builds for this platform carry oneDNN's prepacked FP32 products."""
    return platform.machine() in ("x86_64", "AMD64") and sys.platform != "darwin"


def has_bfloat16() -> bool:
    """Tells whether the processor multiplies BF16 natively, and the libraries are free to use that."""
    return bool({"avx512_bf16", "amx_bf16"} & set(_processor()[1])) and not any(name in os.environ for name in ISA_CAPS)


@contextmanager
def numeric_settings(threads: int, placement: Placement) -> Iterator[None]:
    """Hold the loaded libraries to `threads` and to plain, repeatable arithmetic, then restore the caller's own."""
    with ExitStack() as stack:

        def hold(owner: object, name: str, value: object) -> None:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        if torch := sys.modules.get("torch"):
            import_module("scipy.linalg")  # it has a BLAS of its own, which would escape the limit if loaded later
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_num_threads(threads)
            torch.set_default_dtype(torch.float32)
            hold(torch.backends.mkldnn.matmul, "fp32_precision", "ieee")
            if placement.device == "cuda":
                os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS is repeatable only with it
                hold(torch.backends.cuda.matmul, "fp32_precision", "tf32" if placement.tf32 else "ieee")
                warns = torch.is_deterministic_algorithms_warn_only_enabled()
                was = torch.are_deterministic_algorithms_enabled()
                stack.callback(torch.use_deterministic_algorithms, was, warn_only=warns)
                torch.use_deterministic_algorithms(True)
            stack.enter_context(torch.autocast(placement.device, enabled=False))
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.no_grad())
        stack.enter_context(_thread_pools(len(sys.modules)).limit(limits=threads, user_api="blas"))
        yield


@lru_cache(maxsize=1)
def _thread_pools(modules: int) -> Any:
    """Finds the thread pools. That takes milliseconds, so it is done again only once more `modules` are imported."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@cache
def _accelerator() -> str:
    import torch

    if not torch.cuda.is_available():
        return "none"
    return f"{torch.cuda.get_device_name()}, CUDA {torch.version.cuda}"


@cache
def _version(name: str) -> str:
    return version(name)


@cache
def _processor() -> tuple[str, list[str]]:
    """Gives the processor's model, on which the libraries' blocking depends, and its vector extensions."""
    cpuinfo = Path("/proc/cpuinfo")
    if not cpuinfo.exists():
        return f"{platform.machine()} {platform.processor()}", []
    first = cpuinfo.read_text().partition("\n\n")[0]
    facts = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in first.splitlines())}
    name = " ".join(facts[key] for key in ("model name", "cpu family", "model", "CPU part") if key in facts)
    flags = (facts.get("flags") or facts.get("Features", "")).split()
    return f"{platform.machine()} {name}", sorted(flag for flag in flags if flag.startswith(ISA_FLAGS))
