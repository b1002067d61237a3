"""The task formats. Each one has a module that loads a folder into a `Task`."""
