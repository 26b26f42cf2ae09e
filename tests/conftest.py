import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from bench._local_ray import keep_on_loopback

keep_on_loopback()  # Before anything is collected, since any test or subprocess might import Ray.
os.environ["LANGSMITH_TRACING_V2"] = "false"  # This name overrides LangChain's others.
os.environ["ANNIDX_COMPILE"] = "always"  # Whatever is cached, tests reach the same code.
# Each core has a worker already, and threads of BLAS or OpenMP spin while they wait for a core.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

# The first example may wait for the compiler, so nothing here depends on time.
settings.register_profile(
    "annidx",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("annidx")


# Workers begin with these files, so that none is left with a long one at the end. Those that fork
# often come first, since a fork costs more as a worker grows. The second has kernels of its own, so
# its worker does not wait while the other compiles.
FIRST_FILES = [
    "storage/test_faults.py",
    "kernels/test_targets.py",
    "storage/test_soak.py",
    "index/test_machine.py",
    "kinds/test_contract.py",
    "test_ray.py",
    "graph/test_upkeep.py",
]


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Imports make millions of lasting objects, which Python would look through again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(10_000)
        gc.enable()


def pytest_collection_modifyitems(items):
    ranks = {Path(__file__).parent / name: rank for rank, name in enumerate(FIRST_FILES)}
    items.sort(key=lambda item: ranks.get(item.path, len(ranks)))


@pytest.fixture
def two_blas_threads():
    """As most users have. Within `threadpool_limits`, no other thread could change the number."""
    from annidx.kernels.blas import _set_threads, find_blas

    before = {library: library.num_threads for library in find_blas().lib_controllers}
    for library in before:
        assert _set_threads(library, 2)
    yield
    for library, threads in before.items():
        _set_threads(library, threads)


@pytest.fixture(scope="session")
def tenants(tmp_path_factory):
    """A server, for the tests that go through the client."""
    from tests.servers import serving_tenants

    with serving_tenants(tmp_path_factory.mktemp("tenants")) as tenants:
        yield tenants
