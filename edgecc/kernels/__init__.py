"""The graph as a device runs it: channels-last, fused, with integer parameters."""
