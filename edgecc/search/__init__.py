"""The pass protocols, layer statistics, recovery and the planner."""
