"""What binaries must be built for, to run here."""

import sys

THIS_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
