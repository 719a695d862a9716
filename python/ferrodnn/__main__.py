"""The `ferrodnn` command."""

import signal
import sys

from . import _native
from ._devices import find_nvrtc


def main() -> int:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's handler would wait for the command to end
    find_nvrtc()
    return _native.command(sys.argv)


if __name__ == "__main__":
    sys.exit(main())
