"""Figures, from arrays. matplotlib is imported on use."""
