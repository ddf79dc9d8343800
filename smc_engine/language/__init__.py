"""The model language: text → syntax tree → checked model."""
