"""Where edgecc keeps what it can work out again."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    folder = Path(os.environ.get("EDGECC_CACHE") or platformdirs.user_cache_dir("edgecc"))
    folder.mkdir(parents=True, exist_ok=True)
    return folder
