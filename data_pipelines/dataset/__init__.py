"""The prepared dataset: building it with TFDS, and reading it."""
