"""The Lab: its state, a file for each of its steps, and the panel that holds them."""
