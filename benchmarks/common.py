"""What the benchmarks share: their models, their data, and where they work."""

import subprocess
import sys
from pathlib import Path

import platformdirs

SHARED = Path(__file__).resolve().parents[2] / "shared"
CORPUS = SHARED / "models" / "corpus"
FIT_PHOTOS = SHARED / "data" / "photos" / "fit"
TEST_PHOTOS = SHARED / "data" / "photos" / "test"
CACHE = Path(platformdirs.user_cache_dir("edgecc-benchmarks", ensure_exists=True))

IMAGENET = {
    "resnet18": "resnet18.a1_in1k",
    "resnet50": "resnet50.a1_in1k",
    "mobilenetv2": "mobilenetv2_100.ra_in1k",
    "mobilenetv3": "mobilenetv3_large_100.ra_in1k",
    "efficientnet": "efficientnet_b0.ra_in1k",
    "vgg16": "vgg16.tv_in1k",
}


def imagenet_model(name: str) -> Path:
    """A trained timm classifier as ONNX, exported on first use."""
    path = CACHE / f"{IMAGENET[name]}.onnx"
    if not path.exists():
        subprocess.run([sys.executable, SHARED / "tools" / "export_timm.py", IMAGENET[name], path], check=True)
    return path


def print_row(*cells: object) -> None:
    """One row of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*titles: str) -> None:
    print_row(*titles)
    print("|---" * len(titles) + "|")
