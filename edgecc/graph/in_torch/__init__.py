"""Running the normal form in torch, differentiably."""
