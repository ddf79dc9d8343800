"""Checked model → step → graph → instructions."""
