"""Problems: what a solver sees of an objective and its data."""
