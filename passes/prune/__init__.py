"""Structured pruning: channels, attention heads and feed-forward width."""

from .technique import PruneChannels

__all__ = ["PruneChannels"]
