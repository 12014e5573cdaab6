"""Published networks, rebuilt with random weights for the scripts that fit profiles. It needs timm."""

import importlib
import runpy
import sys
from functools import partial
from pathlib import Path
from unittest.mock import patch

import platformdirs

# Widths that timm can build but has no name for: the module, its generator, the named variant and the multiplier.
_UNNAMED = {
    "mobilenetv2_150": ("efficientnet", "_gen_mobilenet_v2", "mobilenetv2_100", 1.5),
    "mobilenetv2_200": ("efficientnet", "_gen_mobilenet_v2", "mobilenetv2_100", 2.0),
    "mobilenetv3_large_050": ("mobilenetv3", "_gen_mobilenet_v3", "mobilenetv3_large_100", 0.5),
}


def network_file(name: str, size: int, exporter: Path) -> Path:
    """The network as ONNX, written on first use by `exporter`, which is the script `export_timm.py`."""
    path = platformdirs.user_cache_path("edgecc-benchmarks", ensure_exists=True) / f"{name}.{size}.random.onnx"
    if path.exists():
        return path
    script = runpy.run_path(str(exporter))
    with patch.object(sys, "meta_path", [script["NoTorchvision"](), *sys.meta_path]):
        timm = importlib.import_module("timm")
    create = timm.create_model
    if name in _UNNAMED:
        module, generator, variant, multiplier = _UNNAMED[name]
        generate = partial(getattr(importlib.import_module(f"timm.models.{module}"), generator), variant, multiplier)
        create = lambda _name, **options: generate(**options)  # noqa: E731
    partial_path = path.with_suffix(".partial")
    arguments = [str(exporter), name, str(partial_path), "--size", str(size), "--random-weights"]
    with patch.object(sys, "argv", arguments), patch.object(timm, "create_model", create):
        script["main"]()
    return partial_path.replace(path)
