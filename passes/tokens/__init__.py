"""Making a transformer's sequence shorter from block to block, by merging the tokens that are most alike."""

from .technique import MergeTokens

__all__ = ["MergeTokens"]
