import numpy as np
import pytest
from fastapi.testclient import TestClient

import annidx
from annidx.server import create_app


@pytest.fixture
def index():
    """Ids 0 to 19 at (id, 0)."""
    points = np.column_stack([np.arange(20.0), np.zeros(20)])
    return annidx.build(points, payloads=[{"odd": id_ % 2 == 1} for id_ in range(20)])


@pytest.fixture
def client(index):
    return TestClient(create_app(index, writable=True))
