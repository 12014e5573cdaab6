"""The road from any ONNX graph to the normal form.

`translate` walks the source once and calls each operator's rule. Rules write through a `Builder`, which works out
shapes and folds constants as it goes. `simplify` then folds, fuses and cancels what they wrote.
"""
