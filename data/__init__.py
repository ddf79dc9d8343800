"""The data sets that ship with the engine; README.md gives their sources."""
