"""Drawn boxes and the statistics figure."""
