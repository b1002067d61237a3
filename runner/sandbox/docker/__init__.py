"""The Docker back end, which is the only code that imports the Docker SDK."""
