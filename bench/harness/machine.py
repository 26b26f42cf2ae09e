"""The processor, and the libraries that run on it."""

import functools
import platform
import sys
from datetime import date
from importlib import metadata
from typing import Any

from cpuinfo import get_cpu_info
from threadpoolctl import threadpool_info

import annidx

_PACKAGE_OF_MODULE = {
    "numpy": "numpy",
    "numba": "numba",
    "faiss": "faiss-cpu",
    "rabitqlib": "rabitqlib",
    "scann": "scann",
    "pynanoflann": "pynanoflann",
    "pykdtree": "pykdtree",
    "scipy": "scipy",
    "sklearn": "scikit-learn",
    "mapie": "mapie",
    "crepes": "crepes",
    "lancedb": "lancedb",
    "zvec": "zvec",
    "svs": "scalable-vs",
    "ray": "ray",
    "duckdb": "duckdb",
    "chromadb": "chromadb",
    "bmp": "bmp",
    "seismic": "pyseismic-lsr",
    "maxsim_cpu": "maxsim-cpu",
}


@functools.cache
def _cpu() -> dict[str, Any]:
    return get_cpu_info()


def has(flag: str) -> bool:
    return flag in _cpu().get("flags", ())


def best_blas() -> dict[str, str]:
    """The environment that gives OpenBLAS its fastest kernels.

    faiss bundles an old OpenBLAS, which takes a processor that it does not know for a very old one.
    Its batches then run up to four times slower, which would flatter annidx.
    """
    for flag, kernels in ("avx512vl", "SkylakeX"), ("avx2", "Haswell"):
        if has(flag):
            return {"OPENBLAS_CORETYPE": kernels}
    return {}


def describe() -> str:
    """The date, the processor, and the versions of what this process has loaded."""
    simd = filter(has, ("avx2", "avx512f", "avx512_vnni"))
    blas = {pool["architecture"] for pool in threadpool_info() if pool.get("architecture")}
    facts = [f"{_cpu()['count']} logical cores", *simd, *(f"{name} BLAS" for name in sorted(blas))]
    versions = [f"annidx {annidx.__version__}", f"Python {platform.python_version()}"] + [
        f"{package} {metadata.version(package)}"
        for module, package in _PACKAGE_OF_MODULE.items()
        if module in sys.modules
    ]
    processor = _cpu().get("brand_raw", platform.machine())
    return f"{date.today()} on {processor} ({', '.join(facts)}), with {', '.join(versions)}"
