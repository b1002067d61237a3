"""What a task is, and one loader for each format."""
