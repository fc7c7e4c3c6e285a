"""Data sets: reading them as they were saved, splitting them, and cutting them into batches."""
