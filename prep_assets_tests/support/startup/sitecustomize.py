"""Every Python process that a test starts runs this first, since `conftest.py` puts its folder on PYTHONPATH.

A process that imports Dagster or torch and then exits spends over a third of its time looking for garbage.
"""

import atexit
import gc

gc.set_threshold(100_000)  # Not the number that `console_main` sets, so that a test can tell the two apart.
atexit.register(gc.freeze)  # Skips the collection at exit.
