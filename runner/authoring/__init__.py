"""Makes new tasks: a scaffold, or one from a commit."""
