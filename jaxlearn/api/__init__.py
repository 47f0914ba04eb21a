"""The entry points: they check their arguments, call the engine, and make results of what it finds."""
