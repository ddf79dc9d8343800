"""Importance sampling and normalizing constants, with the densities that they take."""
