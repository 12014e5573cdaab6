"""The built-in emulator, which needs nothing outside pip."""
