"""Comparing two models: task metrics and accuracy estimates."""
