"""The circular and hyperbolic functions that runtimes have no kernel for."""

import math

from ..registry import rule
from ..tensor import Tensor
from .elementwise import expm1, log1p


@rule("Tan")
def tan(x: Tensor) -> Tensor:
    return x.op("Sin") / x.op("Cos")


def _angle(rise: Tensor, run: Tensor) -> Tensor:
    """The angle of a point with `run >= 0`: a rough guess, and two Newton steps that each cube its error."""
    angle = rise / (rise.op("Abs") + run) * (math.pi / 2)
    for _ in range(2):
        sine, cosine = angle.op("Sin"), angle.op("Cos")
        angle = angle + (rise * cosine - run * sine) / (run * cosine + rise * sine)
    return angle


@rule("Atan")
def atan(x: Tensor) -> Tensor:
    return _angle(x.op("Clip", -1e30, 1e30), x.like(1))


@rule("Asin")
def asin(x: Tensor) -> Tensor:
    return _angle(x, ((1 - x) * (x + 1)).op("Sqrt"))


@rule("Acos")
def acos(x: Tensor) -> Tensor:
    return _angle((1 - x).op("Sqrt"), (x + 1).op("Sqrt")) * 2


@rule("Sinh")
def sinh(x: Tensor) -> Tensor:
    return (expm1(x) - expm1(-x)) * 0.5


@rule("Cosh")
def cosh(x: Tensor) -> Tensor:
    return (x.op("Exp") + (-x).op("Exp")) * 0.5


@rule("Asinh")
def asinh(x: Tensor) -> Tensor:
    square = x * x
    return x.op("Sign") * log1p(x.op("Abs") + square / ((square + 1).op("Sqrt") + 1))


@rule("Acosh")
def acosh(x: Tensor) -> Tensor:
    return (x + (x - 1).op("Sqrt") * (x + 1).op("Sqrt")).op("Log")


@rule("Atanh")
def atanh(x: Tensor) -> Tensor:
    return (log1p(x) - log1p(-x)) * 0.5
