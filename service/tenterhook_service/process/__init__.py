"""Starting, supervising and stopping front ends, workers and the private Redis."""
