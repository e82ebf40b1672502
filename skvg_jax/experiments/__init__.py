"""What `train`, `evaluate` and `reproduce` do."""
