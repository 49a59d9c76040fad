"""The `besra` command: the package carries the same program that a C++ build makes."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores this signal, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(Path(__file__).with_name("besra"), ["besra", *sys.argv[1:]])


if __name__ == "__main__":
    main()
