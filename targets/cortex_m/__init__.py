"""Generated C for Cortex-M."""
