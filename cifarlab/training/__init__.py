"""Training in memory: the state, the step, and the seams. Nothing here touches a run's files."""
