"""Where w lives in a dual problem: among the columns of X, or in a kernel's Hilbert space."""
