"""The normalizing constant of a target: the integral of its density."""

from smc_engine.checks import check_choice
from smc_engine.integration.densities import Description, check_coverage, resolve_densities
from smc_engine.integration.importance import design_importance, report_constant
from smc_engine.integration.tempering import by_tempering
from smc_engine.integration.weighting.evidence import ConstantResult
from smc_engine.integration.weighting.run import Design
from smc_engine.language.syntax import DEFAULT_LIMITS, TextLimits
from smc_engine.runtime.control import Computation, Control, Plan
from smc_engine.runtime.seeds import choose_seed, key_for

METHODS = ("importance", "tempering")


def _by_importance(design: Design, seed: int) -> Plan[ConstantResult]:
    def execute(control: Control) -> ConstantResult:
        check_coverage(design.target, design.proposal, control)
        outcome = design.run(key_for(seed), control)
        return report_constant(design, outcome, seed, control, means=False)

    return Plan(design.cost(), execute)


@Computation
def normalizing_constant(
    target: Description,
    proposal: Description,
    *,
    N: int | None = None,
    D: int | None = None,
    method: str | None = None,
    seed: int | None = None,
    limits: TextLimits = DEFAULT_LIMITS,
) -> Plan[ConstantResult]:
    """Estimate Z, the integral of `target`'s density.

    Args:
        target: An unnormalized density, as in {"log_density": "-sum(x^2) / 2"}, or a family.
        proposal: A family that has density wherever the target has.
        N: The number of samples; 100,000 by default, or for tempering 2,000 to 8,000 by D.
        D: The number of coordinates; by default the length of the families' lists, or 1.
        method: "importance" (default), or "tempering", which starts from the proposal.
        seed: Makes the result repeatable. One is chosen, and reported, if it is left out.
    """
    if check_choice("method", method or METHODS[0], METHODS) == "tempering":
        return by_tempering(*resolve_densities(target, proposal, D, limits), N, choose_seed(seed))
    design = design_importance(target, proposal, N=N, D=D, limits=limits)
    return _by_importance(design, choose_seed(seed))
