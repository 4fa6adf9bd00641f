# Impute a CSV file in place with missForest or mice, at their defaults, and print the seconds.
# imputers.py calls this with the method, the file's path and the number of imputations.
arguments <- commandArgs(trailingOnly = TRUE)
suppressMessages(library(arguments[1], character.only = TRUE))
table <- read.csv(arguments[2])
is_categorical <- startsWith(names(table), "categorical")
table[is_categorical] <- lapply(table[is_categorical], factor)
set.seed(0)
start <- proc.time()[["elapsed"]]
if (arguments[1] == "missForest") {
  completed <- missForest(table)$ximp
} else {
  n_imputations <- as.integer(arguments[3])
  fit <- mice(table, m = n_imputations, printFlag = FALSE, remove.collinear = FALSE,
              nnet.MaxNWts = 1e5)
  completed <- do.call(rbind, complete(fit, "all"))
}
cat("\n", proc.time()[["elapsed"]] - start, "\n")
write.csv(completed, arguments[2], row.names = FALSE)
