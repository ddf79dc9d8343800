"""Finds the Gaussian and the finite states of a step, and rewrites it so that they are not drawn.

`structure` decides what is integrated, `forward` filters it, `backward` smooths it, and `reports`
turns the laws that they carry into each variable's summaries.
"""
