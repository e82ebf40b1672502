"""Annotations, images, scenes and their analyses, as plain data."""
