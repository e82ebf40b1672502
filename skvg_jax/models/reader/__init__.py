"""Cast's reader: finds a story's characters and clues, and whom a query means."""
