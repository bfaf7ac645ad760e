"""The package's version, which is the headers'. pyproject.toml reads it from here."""

import re
from pathlib import Path

_header = (Path(__file__).parents[1] / "include/sluice/version.h").read_text(encoding="utf-8")
__version__ = ".".join(re.findall(r"SL_VERSION_(?:MAJOR|MINOR|PATCH) (\d+)", _header))
