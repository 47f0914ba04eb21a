# One timed glmnet run, with the interface of worker.py. Arguments: folder, loss, tolerance, repeats.
suppressPackageStartupMessages(library(glmnet))
arguments <- commandArgs(trailingOnly = TRUE)
setwd(arguments[1])
numbers <- function(name) readBin(name, numeric(), n = file.size(name) %/% 8)
megabytes <- function(field) {
  line <- grep(field, readLines("/proc/self/status"), value = TRUE)
  as.numeric(gsub("[^0-9]", "", line)) / 1024
}

y <- numbers("y")
lams <- numbers("lams")
X <- t(matrix(numbers("X"), ncol = length(y)))
glmnet.control(fdev = 0, devmax = 1) # or it stops before the last lambda
invisible(gc())
cat("5", file = "/proc/self/clear_refs")
before <- megabytes("VmRSS")

seconds <- c()
for (attempt in seq_len(as.integer(arguments[4]))) {
  began <- Sys.time()
  fit <- glmnet(
    X, y, family = if (arguments[2] == "squared") "gaussian" else "binomial", lambda = lams, standardize = FALSE,
    thresh = as.numeric(arguments[3]), maxit = 1e7, type.gaussian = if (nrow(X) > ncol(X)) "covariance" else "naive"
  )
  seconds <- c(seconds, as.numeric(Sys.time() - began, units = "secs"))
  if (attempt == 1) added <- megabytes("VmHWM") - before
}
writeBin(c(added, seconds), "measurements")
writeBin(as.numeric(as.matrix(coef(fit))), "solutions")
