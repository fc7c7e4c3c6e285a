"""cifarlab's own techniques, each a callback or a method like those that users write."""
