"""Data made harder on purpose: wrong labels, long tails and corrupted test images."""
