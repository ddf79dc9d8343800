"""Other implementations of the same work, each run in an environment of its own.

`running` installs and calls them. The other modules are their drivers, which import nothing of the
product's. A driver reads one JSON request from its input, and prints one JSON answer.
"""
