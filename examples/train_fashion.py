"""Train the bundled example on Fashion-MNIST, and write fashion.onnx and fashion.npz beside this file.

    python examples/train_fashion.py [FOLDER]

FOLDER holds the data set's four .gz files. The default is where Debian's dataset-fashion-mnist puts them.
"""

import gzip
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
EPOCHS = 3
BATCH = 128
BUNDLED_SAMPLES = 1200


def read_fashion(part: str, folder: Path = DEBIAN_FOLDER) -> tuple[np.ndarray, np.ndarray]:
    """Images as [n, 1, 28, 28] in 0..1, and labels. `part` is "train" or "t10k"."""
    images = np.frombuffer(gzip.decompress((folder / f"{part}-images-idx3-ubyte.gz").read_bytes()), np.uint8, offset=16)
    labels = np.frombuffer(gzip.decompress((folder / f"{part}-labels-idx1-ubyte.gz").read_bytes()), np.uint8, offset=8)
    return images.reshape(-1, 1, 28, 28) / np.float32(255), labels.astype(np.int64)


def convolution(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]


def network() -> nn.Module:
    return nn.Sequential(
        *convolution(1, 24),
        nn.MaxPool2d(2),
        *convolution(24, 48),
        *convolution(48, 48),
        nn.MaxPool2d(2),
        *convolution(48, 80),
        *convolution(80, 80),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(80 * 3 * 3, 10),
    )


def train(model: nn.Module, images: np.ndarray, labels: np.ndarray, epochs: int = EPOCHS) -> nn.Module:
    inputs, targets = torch.from_numpy(images), torch.from_numpy(labels)
    batches = [batch for _ in range(epochs) for batch in torch.randperm(len(inputs)).split(BATCH)]
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, total_steps=len(batches))
    model.to(memory_format=torch.channels_last).train()
    for batch in batches:
        with torch.autocast("cpu", torch.bfloat16):
            loss = nn.functional.cross_entropy(model(inputs[batch]), targets[batch])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    return model.to(memory_format=torch.contiguous_format).eval()


def export(model: nn.Module, path: Path) -> None:
    program = torch.onnx.export(
        model, (torch.zeros(1, 1, 28, 28),), input_names=["image"], output_names=["logits"], verbose=False
    )
    # The exporter notes the file and line that made each node.
    for node in program.model.graph:
        node.metadata_props.clear()
    program.save(path, external_data=False)


def main() -> None:
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else DEBIAN_FOLDER
    here = Path(__file__).parent
    torch.manual_seed(0)
    model = train(network(), *read_fashion("train", folder))
    images, labels = read_fashion("t10k", folder)
    with torch.no_grad():
        answers = torch.cat([model(batch).argmax(1) for batch in torch.from_numpy(images).split(BATCH)])
    print(f"top-1 on the {len(labels)} test images: {np.mean(answers.numpy() == labels):.1%}")
    export(model, here / "fashion.onnx")
    np.savez_compressed(here / "fashion.npz", image=images[:BUNDLED_SAMPLES], labels=labels[:BUNDLED_SAMPLES])


if __name__ == "__main__":
    main()
