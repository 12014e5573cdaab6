"""Device profiles: fitting, prediction and intervals."""
