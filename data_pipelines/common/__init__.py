"""Storage, limits, the Hub and command-line plumbing."""
