"""Durable jobs: any task, stored with its seed and run by whichever worker is free.

`store` keeps each job in our own `tables`. `queue`, the only module that knows DBOS, delivers
its id to a `worker`, again if need be. `manager` keeps the three going, and `routes` serves them.
"""

from service.jobs.manager import Jobs

__all__ = ["Jobs"]
