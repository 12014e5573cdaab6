"""A hardware-aware deployment compiler."""
