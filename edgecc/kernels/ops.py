"""The operations of the kernel graph."""

from enum import StrEnum, auto


class Op(StrEnum):
    CONV = auto()
    DEPTHWISE_CONV = auto()
    TRANSPOSE_CONV = auto()
    DENSE = auto()
    MATMUL = auto()

    MAX_POOL = auto()
    AVERAGE_POOL = auto()
    MEAN = auto()
    SOFTMAX = auto()

    ADD = auto()
    SUB = auto()
    MUL = auto()
    DIV = auto()
    RELU = auto()
    SIGMOID = auto()
    TANH = auto()
    HARD_SWISH = auto()
    GELU = auto()

    RESHAPE = auto()
    TRANSPOSE = auto()
    CONCAT = auto()
    SLICE = auto()
    PAD = auto()

    QUANTIZE = auto()
    """Float to integer, or from one integer scale to another."""
    DEQUANTIZE = auto()
