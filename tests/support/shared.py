"""The bundled examples, and third-party files beside the checkout. Tests skip when they need one that is absent."""

from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
FASHION = EXAMPLES / "fashion.onnx"
SHARED = Path(__file__).resolve().parents[3] / "shared"


def shared_path(relative):
    path = SHARED / relative
    if not path.exists():
        pytest.skip(f"needs ../shared/{relative}")
    return path
