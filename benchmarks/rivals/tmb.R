# TMB's Laplace approximation for one or three volatilities, maximized from a good start, with
# standard errors. Compiling is not timed. The arguments are this folder and one to compile in.
folders <- commandArgs(trailingOnly = TRUE)
request <- jsonlite::fromJSON(file("stdin"))
suppressMessages(library(TMB))

template <- file.path(folders[1], "volatility.cpp")
setwd(folders[2])
same <- file.exists("volatility.cpp") && identical(readLines(template), readLines("volatility.cpp"))
if (!same || !file.exists(dynlib("volatility"))) {
  message("Compiling the model for TMB. This happens once and takes a few minutes.")
  unlink(dynlib("volatility"))
  file.copy(template, ".", overwrite = TRUE)
  compile("volatility.cpp", flags = "-O2", framework = "TMBad")
}
dyn.load(dynlib("volatility"))

y <- as.matrix(request$series)
count <- ncol(y)
start <- list(
  atanh_phi = rep(2, count), log_sigma = rep(-1.7, count), mu = log(colMeans(y^2)),
  lower = rep(0, count * (count - 1) / 2), h = 0 * y
)
seconds <- numeric()
for (run in 0:request$repeats) {
  seconds[run + 1] <- system.time({
    objective <- MakeADFun(list(y = y), start, random = "h", DLL = "volatility", silent = TRUE)
    best <- nlminb(objective$par, objective$fn, objective$gr)
    sdreport(objective, skip.delta.method = TRUE)
  })[["elapsed"]]
}

found <- split(unname(best$par), names(best$par))
theta <- list(phi = tanh(found$atanh_phi), sigma = exp(found$log_sigma))
if (count == 1) {
  theta$beta <- exp(found$mu / 2)
} else {
  factor <- diag(count)
  factor[upper.tri(factor)] <- found$lower
  r <- cov2cor(crossprod(factor))
  theta <- c(theta, list(mu = found$mu, r12 = r[1, 2], r13 = r[1, 3], r23 = r[2, 3]))
}
answer <- list(seconds = median(seconds[-1]), theta = theta)
cat("\n", jsonlite::toJSON(answer, auto_unbox = TRUE, digits = NA), "\n", sep = "")
