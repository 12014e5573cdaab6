"""Back ends, found through the `edgecc.targets` entry points."""
