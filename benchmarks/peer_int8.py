"""Quantizes FLOAT.tflite on PHOTOS.npy to RESULT.tflite. It runs in litert-quantizer's own environment."""

import sys

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from litert_quantizer import quantizer, recipe

source, photos, result = sys.argv[1:]
[(signature, ports)] = Interpreter(model_path=source).get_signature_list().items()
tool = quantizer.Quantizer(source, recipe.static_wi8_ai8())
ranges = tool.calibrate({signature: [{ports["inputs"][0]: photo} for photo in np.load(photos)]})
tool.quantize(ranges).export_model(result)
