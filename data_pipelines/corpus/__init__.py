"""Marked-up stories, from which Cast's reader learns."""
