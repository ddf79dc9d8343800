"""Jointly normal variables, as the instructions in `gaussian` take them.

Each variable is a row of loadings on independent standard normals, its columns. The first rows are
a state with a lower triangular factor. Each later row is a sum of earlier ones times coefficients,
perhaps with a column of its own. The last rows are the results: first those that are observed,
then those whose factor is wanted, then those of which only the mean and variance are.
"""

from smc_engine.kernels.structs import Integers, Struct

PLACE_WORDS = 3  # an operand's area, row and mask
UNUSED = -1  # as a column or an area


class LinearSystem(Struct):
    # Whether a pack's lanes all have the same operands. A pack then holds eight entries of one row,
    # and otherwise one entry of eight lanes.
    shared: int
    states: int
    rows: int
    results: int
    observed: int
    factored: int
    recurrent: int  # whether the new factor is the next step's state
    span: int  # the floats in a row
    # For each row:
    extents: Integers  # the floats past which it is 0,
    columns: Integers  # its own column,
    first_terms: Integers  # and where its terms begin; one more entry ends the last row's
    sources: Integers  # each term's row
    # The operands. Those that the covariances depend on come first, in this order: the share of a
    # variance below which what an observation leaves of it is rounding; the state's factor; each
    # later row's own sd; the coefficients; and whether each observation is there. Then come the
    # observations, and each row's mean apart from its terms.
    first_sd: int
    first_coefficient: int
    first_presence: int
    first_value: int
    first_offset: int
    # Plain numbers lie in the workspace from the start. The others are fetched for each pack:
    operands: Integers  # their places,
    slots: Integers  # their positions among all operands,
    fetched: int  # their number,
    fetched_for_covariances: int  # and how many of them come before the observations
    outputs: Integers  # places for the results' means, their variances and then the factor
    # Where each part lies in a frame's workspace:
    inputs_at: int
    matrix_at: int
    gains_at: int
    variances_at: int
    removed_at: int
    factor_at: int
    means_at: int
    end: int
