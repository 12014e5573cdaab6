"""Timing and running a `.tflite` on an attached device."""
