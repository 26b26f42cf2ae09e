"""Times annidx beside its peers, checks the answers, and writes docs/benchmarks.md.

Every module here whose name starts with a letter is a suite. The first line of its docstring is
its heading on the page, and the rest is its introduction. It defines

    def tables(run: Run) -> Iterator[Table | Plot]

and sets `TAKES_OWN_DATA = True` if it can measure a user's file, which `run.datasets` then yields.
A suite runs in a process of its own, and fails if an answer is wrong. `bench.harness` has the rest.
"""

import os

os.environ["ANNIDX_COMPILE"] = "always"  # Time the kernels, and not what stands in for them.
