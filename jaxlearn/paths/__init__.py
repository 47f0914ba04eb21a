"""The host layer: it checks its input, keeps its books in NumPy, and runs a few compiled programs."""
