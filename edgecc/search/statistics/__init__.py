"""What each layer sees on the samples, and how much its outputs matter."""
