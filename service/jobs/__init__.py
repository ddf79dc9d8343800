"""Durable jobs: any task, stored with its seed and run by whichever worker is free.

`store` keeps each job in our own `tables`. `queue`, the only module that knows DBOS, delivers
its id to a `worker`, again if need be. A job of many parts is delivered as `shares`, to all workers.
`manager` keeps them going, and `routes` serves them.
"""

from service.jobs.manager import Jobs

__all__ = ["Jobs"]
