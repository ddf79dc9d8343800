"""Samplers that integrals and fits share: tempering, mixtures, moves and resampling."""
