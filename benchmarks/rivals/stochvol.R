# stochvol's MCMC for the volatility model, under the built-in model's priors. Its time includes the
# burn-in, and its effective sizes are coda's. mu is 2 log(beta).
request <- jsonlite::fromJSON(file("stdin"))

sample_once <- function(seed) {
  set.seed(seed)
  time <- system.time(
    fit <- stochvol::svsample(
      request$series, draws = request$draws, burnin = 1000, keeptime = "last", quiet = TRUE,
      priormu = c(0, 8), priorphi = c(1, 1), priorsigma = 100  # all but flat below 2
    )
  )
  draws <- as.matrix(stochvol::para(fit))[, c("phi", "sigma", "mu")]
  list(
    seconds = time[["elapsed"]], cpu_seconds = time[["user.self"]] + time[["sys.self"]],
    ess = coda::effectiveSize(draws), mean = colMeans(draws), sd = apply(draws, 2, sd)
  )
}

runs <- lapply(seq_len(request$repeats), sample_once)
typical <- function(field) median(sapply(runs, `[[`, field))
averaged <- function(field) as.list(rowMeans(sapply(runs, `[[`, field)))
answer <- list(
  seconds = typical("seconds"), cpu_seconds = typical("cpu_seconds"),
  ess = averaged("ess"), mean = averaged("mean"), sd = averaged("sd")
)
cat(jsonlite::toJSON(answer, auto_unbox = TRUE, digits = NA), "\n", sep = "")
