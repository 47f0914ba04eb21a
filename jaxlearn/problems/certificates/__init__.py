"""Duality gaps and optimality residuals. docs/certificates.md derives them."""
