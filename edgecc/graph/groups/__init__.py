"""Channel groups: the channels that must be pruned together, and removing some of them."""
