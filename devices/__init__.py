"""Built-in device profiles, found through the `edgecc.devices` entry points."""
