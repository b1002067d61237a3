"""The built-in plug-ins. The core finds them through `runner.registry`, and never imports them."""
