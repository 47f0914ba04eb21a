"""The statistics of a fit: its deviance, degrees of freedom, standard errors and baseline hazard."""
