"""Names for the array types that pass between stages."""

from typing import Any

import numpy.typing as npt

Array = npt.NDArray[Any]

Feed = dict[str, Array]
"""The inputs or outputs of one run, by name, shaped exactly as the model declares them."""
