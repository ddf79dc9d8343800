"""The instructions behind the distributions: special functions, quantiles and draws."""

from smc_engine.kernels import counts, gamma_functions, normal_tails, saddle_points, samplers
from smc_engine.kernels.instructions import elementwise, instruction
from smc_engine.kernels.machine import Frame, Instruction, locate, read, source
from smc_engine.kernels.normal_quantile import fill_with_quantiles
from smc_engine.kernels.packs import WIDTH, Pack, load, store


@elementwise
def lgamma(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return gamma_functions.lgamma(a)


@elementwise
def digamma(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return gamma_functions.digamma(a)


@elementwise
def trigamma(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return gamma_functions.trigamma(a)


@elementwise
def log_i0e(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return gamma_functions.log_i0e(a)


@elementwise
def log_i0e_slope(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return gamma_functions.log_i0e_slope(a)


@elementwise
def normal_cdf(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return normal_tails.cdf(a)


@elementwise
def normal_strip(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return normal_tails.strip(a, b)


@elementwise
def normal_strip_quantile(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return normal_tails.strip_quantile(a, b, c)


@elementwise
def refined(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return saddle_points.refined(a, b)


@elementwise
def saddle_poisson(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return saddle_points.poisson(a, b, c)


@elementwise
def saddle_poisson_of_ratio(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return saddle_points.poisson_of_ratio(a, b, c)


@elementwise
def saddle_binomial(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return saddle_points.binomial(a, b, c)


@elementwise
def saddle_negative_binomial(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return saddle_points.negative_binomial(a, b, c)


@instruction
def normal_quantile(this: Instruction, frame: Frame) -> None:
    fill_with_quantiles(locate(this.out, frame), source(this.a, frame), this.width * frame.lanes)


@instruction
def binomial_quantile(this: Instruction, frame: Frame) -> None:
    n, p, level = source(this.a, frame), source(this.b, frame), source(this.c, frame)
    counts.fill(locate(this.out, frame), n, p, level, this.width * frame.lanes)


@instruction
def draw_uniform(this: Instruction, frame: Frame) -> None:
    samplers.fill_with_uniforms(frame.stream, locate(this.out, frame), this.width * frame.lanes)


@instruction
def draw_normal(this: Instruction, frame: Frame) -> None:
    samplers.fill_with_normals(frame.stream, locate(this.out, frame), this.width * frame.lanes)


@instruction
def draw_antithetic_normal(this: Instruction, frame: Frame) -> None:
    """Every second pack is minus the one before. A single row."""
    out, packs = locate(this.out, frame), frame.lanes // WIDTH
    samplers.fill_with_normals(frame.stream, out, (packs + 1) // 2 * WIDTH)
    for pack in range(packs - 1, 0, -1):
        store(out, pack * WIDTH, load(out, (pack >> 1) * WIDTH) * (1.0 - 2.0 * (pack & 1)))


@instruction
def draw_gamma_from_one(this: Instruction, frame: Frame) -> None:
    """With a shape of at least 1."""
    out, shape, count = locate(this.out, frame), source(this.a, frame), this.width * frame.lanes
    samplers.fill_with_normals(frame.stream, out, count)
    for i in range(0, count, WIDTH):
        store(out, i, samplers.gamma(frame.stream, read(shape, i), load(out, i)))


@elementwise
def draw_von_mises(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return samplers.von_mises(frame.stream, a)
