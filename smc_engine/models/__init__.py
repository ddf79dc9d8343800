"""The built-in models, as equation files."""
