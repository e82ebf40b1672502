"""Run folders, loading a method, and answering queries with it."""
