"""Scenes to batches: tokenizing, sampling, augmentation and tf.data."""
