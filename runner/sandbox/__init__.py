"""Engine, images, containers and Changes: the only code that imports docker."""
