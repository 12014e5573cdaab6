"""Work that costs more as data outgrows a cache.

A kernel's weights are read once a run, so whether they are still in a cache depends on the whole model. A back end
counts them as `shared.weight_bytes`, the waits for them as `shared.stall_bytes`, and those for tables of pointers as
`shared.extra_pointer_bytes`. A profile has a further price for the part of each that lies past a cache.
"""

from collections.abc import Mapping

WEIGHT_BYTES = "shared.weight_bytes"
STALL_BYTES = "shared.stall_bytes"
POINTER_BYTES = "shared.extra_pointer_bytes"
RUNS = "shared.runs"
"""What a run costs however little it does."""

_CACHE_BYTES = {"1m": 2**20, "4m": 2**22, "16m": 2**24}
_NEAR_BYTES = {"256k": 2**18, "2m": 2**21, "16m": 2**24}


def missed_share(size_bytes: float, cache_bytes: float) -> float:
    """It rises smoothly, and is half when the data is the cache's size."""
    return size_bytes**2 / (size_bytes**2 + cache_bytes**2)


def traffic(moved_bytes: int) -> dict[str, float]:
    """For the family `shared`. A kernel whose tensors outgrow a cache pays the next level's price for more of them."""
    spilled = {
        f"bytes_past_{name}": moved_bytes * missed_share(moved_bytes, size) for name, size in _NEAR_BYTES.items()
    }
    return {"calls": 1, "bytes": moved_bytes, **spilled}


def spills(model_bytes: float) -> dict[str, dict[str, float]]:
    """For each of those features, the share that is also counted under each further name."""
    return {
        feature: {f"{feature}_past_{name}": missed_share(model_bytes, size) for name, size in _CACHE_BYTES.items()}
        for feature in (WEIGHT_BYTES, STALL_BYTES, POINTER_BYTES)
    }


def as_whole_model(work: Mapping[str, float]) -> dict[str, float]:
    """The work of one run of a model, from the sum of its kernels' work."""
    spilled = {
        name: share * work[feature]
        for feature, shares in spills(work.get(WEIGHT_BYTES, 0.0)).items()
        for name, share in shares.items()
        if feature in work
    }
    return {**work, **spilled, RUNS: 1.0}
