"""The weeks, months, quarters or years that a regular series skips.

Days are left alone: a series of trading days skips no step at a weekend.
"""

import numpy as np

from service.series.dates import DAY, Dates, first_day
from service.series.table import Integers

_MOST_SKIPPED_PER_ROW = 10  # with more, a mistyped year is the likelier cause
_MOST_DAYS_OFF = 4  # a month's first or last trading day moves by a weekend and a holiday


def every_period(periods: Integers) -> Integers:
    """Rising `periods` with those that they skip, if at least half of their steps are the least."""
    steps = np.diff(periods)
    if not len(steps) or steps.min() < 1:
        return periods
    step = steps.min()
    regular = not (steps % step).any() and (steps == step).mean() >= 0.5
    if not regular or steps.sum() // step > _MOST_SKIPPED_PER_ROW * len(periods):
        return periods
    return np.arange(periods[0], periods[-1] + 1, step)


def every_moment(dates: Dates) -> Integers:
    """Rising moments with those that they skip, if they fall once a month or once a week."""
    days, clock = np.divmod(dates.moments, DAY)
    if np.ptp(clock) or np.diff(days).min(initial=7) < 3:
        return dates.moments
    months = days.view("datetime64[D]").astype("datetime64[M]").view(np.int64)
    since_start, until_end = days - first_day(months), first_day(months + 1) - days
    weekday = np.bincount(days % 7).argmax()
    days_off = min(np.ptp(since_start), np.ptp(until_end))
    if dates.frequency != "week" and days_off <= _MOST_DAYS_OFF and np.diff(months).all():
        periods, every = months, every_period(months)
        start, end = first_day(every), first_day(every + 1)
        by_end = until_end.max() <= _MOST_DAYS_OFF + 1
        usual = end - until_end.min() if by_end else start + since_start.min()
        all_days = np.clip(usual, start, end - 1)
    elif (days % 7 == weekday).mean() >= 0.8:  # a holiday may move a week's day
        periods = (days - weekday + 3) // 7
        every = every_period(periods)
        all_days = 7 * every + weekday
    else:
        return dates.moments
    if len(every) == len(periods):
        return dates.moments
    all_days[np.searchsorted(every, periods)] = days
    moments: Integers = all_days * DAY + clock[0]
    return moments
