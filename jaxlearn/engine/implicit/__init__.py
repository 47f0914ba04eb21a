"""Derivatives of a solution, from its optimality conditions. They never pass through the iterations."""
