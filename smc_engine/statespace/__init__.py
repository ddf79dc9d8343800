"""State-space models: the filter, the smoother, the simulator, forecasts and checkpoints."""
