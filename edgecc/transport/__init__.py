"""Running timing jobs on a device."""
