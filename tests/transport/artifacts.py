"""Small `.tflite` files to send."""

from edgecc.backend import load_backend
from edgecc.kernels.lower import lower
from tests.support.graphs import normalised

# Its names hold benchmark_model's separators and the shell's, and are out of alphabetical order.
TWO_WAYS = """g (float[1,4] "z:0, $x", float[2,1] "a 'b'") => (float[2,4] "y:1", bool[2,4] "it's") {
    "y:1" = Sub("z:0, $x", "a 'b'")  "it's" = Less("z:0, $x", "a 'b'") }"""


def written(text, folder, **initializers):
    model, path = normalised(text, **initializers), folder / 'it\'s a "model"; $(x).tflite'
    load_backend("tflite").emit(lower(model), path)
    return model, path
