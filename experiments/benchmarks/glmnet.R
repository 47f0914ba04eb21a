# One timed glmnet run, with the interface of worker.py. Arguments: folder, loss, tolerance, repeats, folds.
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
folds <- as.integer(arguments[5])
X <- if (file.exists("X")) t(matrix(numbers("X"), ncol = length(y))) else sparseMatrix(
  i = numbers("rows"), p = numbers("starts"), x = numbers("entries"), index1 = FALSE,
  dims = c(length(y), length(numbers("starts")) - 1)
)
run <- if (folds > 0) function(...) cv.glmnet(..., foldid = (seq_along(y) - 1) %% folds + 1) else glmnet
families <- c(squared = "gaussian", logistic = "binomial")
family <- if (arguments[2] %in% names(families)) families[[arguments[2]]] else arguments[2]
if (family == "cox") y <- cbind(time = abs(y), status = y > 0)
glmnet.control(fdev = 0, devmax = 1) # or it stops before the last lambda
invisible(gc())
cat("5", file = "/proc/self/clear_refs")
before <- megabytes("VmRSS")

seconds <- c()
for (attempt in seq_len(as.integer(arguments[4]))) {
  began <- Sys.time()
  fit <- run(
    X, y, family = family, lambda = lams, standardize = FALSE,
    thresh = as.numeric(arguments[3]), maxit = 1e7, type.gaussian = if (nrow(X) > ncol(X)) "covariance" else "naive"
  )
  seconds <- c(seconds, as.numeric(Sys.time() - began, units = "secs"))
  if (attempt == 1) added <- megabytes("VmHWM") - before
}
writeBin(c(added, seconds), "measurements")
rows <- function() switch(family, multinomial = do.call(rbind, coef(fit)), cox = rbind(0, coef(fit)), coef(fit))
writeBin(if (folds > 0) fit$cvm / 2 else as.numeric(as.matrix(rows())), "solutions")
