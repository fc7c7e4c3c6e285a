"""Reading the user's objects without running them: digests, snapshots and their state as data."""
