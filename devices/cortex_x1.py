"""What XNNPACK's work should cost on a Cortex-X1 at 2.8 GHz, reasoned from the core. None of it is measured.

The core has four 128-bit vector pipes, so a cycle (0.36 ns) holds at most 64 INT8 multiply-adds by dot product, 16 in
float and 32 in half precision. XNNPACK's tiles there are 4 x 16 for INT8, 6 x 8 for float and 6 x 16 for half.
Prices are in nanoseconds. Work that is not listed is free.
"""

Prices = dict[str, float]

# The published rows can move each group's prices only together.
GROUPS: dict[str, Prices] = {
    "products": {
        "int8.macs_16": 0.008,  # 70% of the peak.
        "int8.idle_macs_4": 0.008,
        "int8.idle_depth_macs": 0.0016,  # The depth is padded to 4, not 8.
        "int8.gathered_taps": 0.35,  # A cycle to fetch each pointer.
        "int8.packed": 0.3,
    },
    "depthwise": {
        "int8.depthwise_macs_16": 0.04,  # No dot product: a widening multiply and a widening add for 8 lanes.
        "int8.depthwise_taps": 0.35,
        "int8.depthwise_outputs": 0.15,
    },
    "lone channels": {
        "int8.lone_channel_macs": 0.5,  # Each tap takes the product kernel's slow path for a leftover depth.
    },
    "elements": {
        "int8.outputs": 0.15,  # About 20 instructions rescale and narrow 16 sums.
        "int8.elementwise": 0.15,
        "int8.broadcast_rows": 5.0,
        "int8.max_pool_taps": 0.012,
        "int8.reduced": 0.04,
        "int8.resized": 0.4,
        "int8.resized_pixels": 5.0,
        "shared.looked_up": 0.15,
        "shared.quantized": 0.12,
        "shared.dequantized": 0.12,
        "shared.transposed": 0.15,
        "shared.transposed_rows": 1.0,
    },
    "memory": {
        "int8.weights": 0.012,  # 32 bytes a cycle.
        "int8.streamed_weights": 0.05,  # With the line above, 16 GB/s for one core.
        "shared.bytes": 0.004,
        "shared.bytes_past_256k": 0.004,
        "shared.bytes_past_2m": 0.012,
        "shared.bytes_past_16m": 0.03,
        "shared.copied_bytes": 0.012,
        "shared.copied_runs": 4.0,
        "shared.padded_bytes": 0.025,
        "shared.padded_rows": 10.0,
        "shared.calls": 1000.0,
        "shared.reshapes": 500.0,
    },
}

# No row bears on these. LiteRT's own kernels: Ruy for INT8 products, and scalar loops for the rest.
UNFITTED: Prices = {
    "fp32.average_pool_taps": 0.04,
    "fp32.curves": 0.5,
    "fp32.softmax": 1.0,
    "fp32.softmax_rows": 25.0,
    "fallback.calls": 5000.0,
    "fallback.conv_macs": 0.025,
    "fallback.dense_macs": 0.025,
    "fallback.depthwise_macs": 0.15,
    "fallback.outputs": 0.5,
    "fallback.elements": 1.0,
    "fallback.moved": 0.4,
    "fallback.curves": 3.0,
    "fallback16.calls": 5000.0,
    "fallback16.conv_macs": 0.6,
    "fallback16.dense_macs": 0.5,
    "fallback16.depthwise_macs": 2.0,
    "fallback16.outputs": 3.0,
    "fallback16.elements": 2.0,
    "fallback16.moved": 0.5,
    "fallback16.curves": 5.0,
}

# Each float price as a multiple of an INT8 price: a quarter of the lanes, four times the bytes, and no rescaling.
_FLOAT_FROM_INT8 = {
    "macs_8": ("macs_16", 4.0),
    "idle_macs_6": ("macs_16", 4.0),
    "gathered_taps": ("gathered_taps", 2.0),
    "lone_channel_macs": ("lone_channel_macs", 0.5),
    "outputs": ("outputs", 0.5),
    "packed": ("packed", 1.0),
    "weights": ("weights", 4.0),
    "streamed_weights": ("streamed_weights", 4.0),
    "depthwise_macs_8": ("depthwise_macs_16", 1.75),  # Bound by loading a pixel and a weight for each step.
    "depthwise_taps": ("depthwise_taps", 1.0),
    "depthwise_outputs": ("depthwise_outputs", 0.5),
    "elementwise": ("elementwise", 0.7),
    "broadcast_rows": ("broadcast_rows", 1.0),
    "max_pool_taps": ("max_pool_taps", 4.0),
    "reduced": ("reduced", 2.0),
    "resized": ("resized", 1.0),
    "resized_pixels": ("resized_pixels", 1.0),
}
_HALF_OF_FLOAT = 0.55


def with_other_precisions(int8_prices: Prices) -> Prices:
    """All prices, from those that the INT8 rows have adjusted."""
    prices = int8_prices | UNFITTED
    prices |= {f"fp32.{name}": factor * prices[f"int8.{base}"] for name, (base, factor) in _FLOAT_FROM_INT8.items()}
    for name, price in list(prices.items()):
        family, work = name.split(".")
        if family == "fp32":
            prices[f"fp16.{work.replace('_8', '_16')}"] = _HALF_OF_FLOAT * price
        elif family == "int8":
            prices[f"int8-dynamic.{work}"] = prices[f"int4.{work}"] = price
    # A dynamic layer first finds its input's range and quantizes it, row by row.
    return prices | {"int8-dynamic.inputs": 0.25, "int8-dynamic.input_rows": 25.0}
