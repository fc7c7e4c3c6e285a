"""What is on disk: the loop that saves, one store and one identity for runs and searches, and prediction."""
