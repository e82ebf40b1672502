"""Boxes, settings, parameter names, the platform, sharding and hosts."""
