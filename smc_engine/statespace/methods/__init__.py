"""The filter's methods. Each is a small adapter on a model's step; see `Method`."""

from smc_engine.statespace.methods.bootstrap import Bootstrap
from smc_engine.statespace.methods.choice import choose_method, first_suitable
from smc_engine.statespace.methods.exact import Exact
from smc_engine.statespace.methods.guided import Guided, guided_form
from smc_engine.statespace.methods.integrated import Integrated
from smc_engine.statespace.methods.method import Method, Shape
from smc_engine.statespace.methods.sqmc import Sqmc

__all__ = [
    "Bootstrap",
    "Exact",
    "Guided",
    "Integrated",
    "Method",
    "Shape",
    "Sqmc",
    "choose_method",
    "first_suitable",
    "guided_form",
]
