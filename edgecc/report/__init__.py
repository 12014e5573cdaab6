"""The result of a compilation: as JSON, in the terminal and as a page."""
