"""A sequential Monte Carlo sampler that anneals from a base distribution to a target."""
