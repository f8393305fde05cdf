"""Commands for members."""

import sys
from pathlib import Path

ECHO = [sys.executable, str(Path(__file__).with_name("echo.py"))]
