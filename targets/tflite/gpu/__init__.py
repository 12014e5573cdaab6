"""A `.tflite` for LiteRT's GPU delegate."""
