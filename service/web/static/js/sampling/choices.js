// The targets and proposals on offer.

/** Each has its exact normalizing constant, to hold the estimate against. */
export const TARGETS = [
  {
    name: "Flat on [0, 4]",
    density: "log(all(0 <= x <= 4))",
    range: [-2, 6],
    logZ: (D) => D * Math.log(4),
  },
  {
    name: "The unit cube",
    density: "log(all(abs(x) <= 0.5))",
    range: [-2, 2],
    logZ: () => 0,
  },
  {
    name: "Standard normal",
    density: "-sum(x^2) / 2",
    range: [-5, 5],
    logZ: (D) => (D * Math.log(2 * Math.PI)) / 2,
  },
  {
    name: "Two modes",
    density: "sum(log(exp(-2 * (x + 2)^2) + exp(-(x - 2)^2 / 2)))",
    range: [-6, 6],
    logZ: (D) => D * Math.log(1.5 * Math.sqrt(2 * Math.PI)),
  },
  {
    name: "Heavy tails",
    density: "-sum(log1p(x^2))",
    range: [-8, 8],
    logZ: (D) => D * Math.log(Math.PI),
  },
];

/** `standard` is the density at centre 0 and scale 1. */
export const PROPOSALS = [
  {
    name: "Normal",
    describe: (mean, sd) => ({ family: "normal", mean, sd }),
    standard: (z) => Math.exp((-z * z) / 2) / Math.sqrt(2 * Math.PI),
  },
  {
    name: "Student t, 3 degrees of freedom",
    describe: (loc, scale) => ({ family: "student_t", df: 3, loc, scale }),
    standard: (z) => (6 * Math.sqrt(3)) / (Math.PI * (3 + z * z) ** 2),
  },
  {
    name: "Laplace",
    describe: (loc, scale) => ({ family: "laplace", loc, scale }),
    standard: (z) => Math.exp(-Math.abs(z)) / 2,
  },
  {
    name: "Cauchy",
    describe: (loc, scale) => ({ family: "cauchy", loc, scale }),
    standard: (z) => 1 / (Math.PI * (1 + z * z)),
  },
];
