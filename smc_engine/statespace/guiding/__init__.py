"""Guides for the filter: finding them, and using them over a whole series or its last steps."""
