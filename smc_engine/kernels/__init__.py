"""All compiled code: the vector machine, its mathematics, and the loops that drive it."""
