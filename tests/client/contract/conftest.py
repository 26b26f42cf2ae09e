"""The library's own tests, in which every index that is made is on a server, behind the client.

Each module here imports those tests of some others that use only the members of an index.
"""

import pytest

import annidx
from tests.index.conftest import index, short_buffer


@pytest.fixture(scope="module", autouse=True)
def _through_the_client(tenants):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(annidx, "build", tenants.serving(annidx.build))
        patch.setattr(annidx, "create", tenants.serving(annidx.create))
        yield


@pytest.fixture
def place():
    return None
