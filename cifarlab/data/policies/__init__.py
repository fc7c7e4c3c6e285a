"""Augmentation policies on batches of NHWC images, with a draw for each image."""
