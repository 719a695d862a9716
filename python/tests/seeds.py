"""Which seeds the random tests take."""

import os


def seeds(count):
    """The first `count`, or the range `START..END` in `FERRODNN_TEST_SEEDS`."""
    return range(*map(int, os.environ.get("FERRODNN_TEST_SEEDS", f"0..{count}").split("..")))
