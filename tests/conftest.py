import os

import pytest
from hypothesis import HealthCheck, settings

from bench._local_ray import keep_on_loopback

keep_on_loopback()  # Before anything is collected, since any test or subprocess might import Ray.
os.environ["LANGSMITH_TRACING_V2"] = "false"  # This name overrides LangChain's others.
os.environ["ANNIDX_COMPILE"] = "always"  # Whatever is cached, tests reach the same code.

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


@pytest.fixture(scope="session")
def tenants(tmp_path_factory):
    """A server, for the tests that go through the client."""
    from tests.servers import serving_tenants

    with serving_tenants(tmp_path_factory.mktemp("tenants")) as tenants:
        yield tenants
