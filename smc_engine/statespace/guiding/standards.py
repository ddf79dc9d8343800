"""What makes a step thin, for a plain filter and for a guided one."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Standard:
    """The least that a step must keep.

    The steps after a crash fail quietly, each with a healthy ESS, but the particles' families drift
    apart. So the growth of the families' squared relative spread counts too.
    """

    share: float  # of N, for the ESS
    spread: float = math.inf
    twisted_share: float = 0  # for the ESS of an origin, once it is weighed by its look-ahead


UNWATCHED = Standard(0)
DIRE = Standard(0.01)  # while going back is paused
USUAL = Standard(0.05, 0.23)  # easy data seldom pass it
ALERT = Standard(0.15, 0.1)  # for a window after a repair, when errors would compound
# Guides that misled had an ESS under 3% of N somewhere, and sound ones stayed over 12%.
SOUND = Standard(0.1, math.inf, 0.1)
FAIR = Standard(0.1, 0.12, 0.1)
# An origin that the later observations hardly move lends no error to them.
CLEAN = Standard(0.1, 0.06, 0.6)
