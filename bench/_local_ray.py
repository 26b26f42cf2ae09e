"""A Ray cluster that stays on this machine, for benchmarks and tests.

Left alone, a local Ray listens on the machine's outward address and asks cloud metadata services
where it is running. It reads the settings that prevent both when it is imported.
"""

import atexit
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SETTINGS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


def keep_on_loopback() -> None:
    """Apply the settings to this process and all that it starts. Call it before importing Ray."""
    config = Path.home() / "ray_bootstrap_config.yaml"
    if SETTINGS.items() <= os.environ.items() and config.exists() and config.read_text() == "{}":
        return
    if "ray" in sys.modules:
        raise RuntimeError("Ray was imported before the settings that keep it on loopback")
    home = Path(tempfile.mkdtemp(prefix="annidx-home-"))
    owner = os.getpid()  # A forked child inherits the exit handler.
    atexit.register(lambda: os.getpid() == owner and shutil.rmtree(home))
    (home / config.name).write_text("{}")
    for name in (".cache", ".local"):  # Cached data and installed packages stay where they are.
        if (Path.home() / name).exists():
            (home / name).symlink_to(Path.home() / name)
    os.environ.update(SETTINGS, HOME=str(home))


@contextmanager
def local_cluster(cpus: int) -> Iterator[None]:
    """Connect to a new cluster, never to one that is already running."""
    keep_on_loopback()
    os.environ.update(RAY_worker_niceness="0")  # At Ray's usual 15, a busy machine starves them.
    import ray

    ray.init("local", num_cpus=cpus, include_dashboard=False, object_store_memory=2 << 30)
    try:
        yield
    finally:
        ray.shutdown()
