"""Building `model.c` into a firmware image, and running that in QEMU or on a board."""
