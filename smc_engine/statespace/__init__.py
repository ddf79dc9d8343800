"""What the state-space computations share: their inputs, and runs of the particle filter."""
