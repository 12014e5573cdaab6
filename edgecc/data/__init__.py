"""Samples in: photos, arrays, labels, preprocessing and the split."""
