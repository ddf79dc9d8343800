"""The computations that the service offers, one module each."""

from typing import Any

from service.tasks.backtest import BACKTEST
from service.tasks.batch import BATCH
from service.tasks.filter import FILTER
from service.tasks.fit import FIT
from service.tasks.importance import IMPORTANCE
from service.tasks.normalizing import NORMALIZING
from service.tasks.resample import RESAMPLE
from service.tasks.simulate import SIMULATE
from service.tasks.smooth import SMOOTH
from service.tasks.study import STUDY
from service.tasks.task import Task

_IN_ORDER: list[Task[Any]] = [
    FILTER,
    SMOOTH,
    SIMULATE,
    FIT,
    BACKTEST,
    BATCH,
    IMPORTANCE,
    NORMALIZING,
    STUDY,
    RESAMPLE,
]
TASKS = {task.name: task for task in _IN_ORDER}
