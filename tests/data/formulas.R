# Writes formulas.csv, and R's answers for it as formulas.json: `Rscript formulas.R`.
library(jsonlite)
library(sandwich)
set.seed(1)
n <- 90
made <- data.frame(
  x = round(runif(n, 1, 5), 2), z = round(rnorm(n), 2), v = round(rnorm(n, 10), 2),
  a = sample(c("lo", "mid", "up"), n, TRUE), b = sample(c("p", "q"), n, TRUE),
  k = sample(c(2, 10, 30), n, TRUE), flag = sample(c(TRUE, FALSE), n, TRUE)
)
made$y <- round(exp(made$x / 4 + (made$a == "up") + made$x * rnorm(n, sd = 0.1)), 3)
made$v[c(4, 40)] <- NA
write.csv(made, "formulas.csv", row.names = FALSE, quote = FALSE)
data <- read.csv("formulas.csv")

formulas <- c(
  "y ~ .", "y ~ . - a - x + x:b", "y ~ 1", "y ~ 0 + x", "y ~ -1 + a + b", "y ~ x + b + a - 1",
  "y ~ x - 1 + 1", "y ~ 0 + a:b", "y ~ a:b", "y ~ 0 + x:a + b", "y ~ 0 + x + x:a", "y ~ 0 + a * b",
  "y ~ x:a", "y ~ a:x + z", "y ~ a * b * x", "y ~ b:a + a", "y ~ x:z + a:x", "y ~ x:a + z:a",
  "y ~ (x + z + a)^2", "y ~ (x + a + b)^3 - x:a:b", "y ~ (x + z) * (a + b)", "y ~ (a + b):(x + z)",
  "y ~ a / x", "y ~ (a + b) / x", "y ~ a + x %in% a", "y ~ x^2", "y ~ x + I(x^2) + I(-z^2)",
  "y ~ flag * x", "y ~ factor(k) * z", "y ~ k + factor(k)", "y ~ log(z + 0.505) + a",
  "log(y) ~ sqrt(x) + exp(z/2) + abs(z) + log1p(x * v)", "I(y/x) ~ I((v - 10) * z + 2^-x)",
  "y ~ poly(x, 3, raw = TRUE)", "y ~ poly(log(x), 2, raw = TRUE) * a",
  "y ~ a * poly(x, 2, raw = TRUE)", "y ~ poly(x, 2, raw = TRUE):poly(z, 2, raw = TRUE)"
)
answers <- lapply(formulas, function(formula) {
  model <- suppressWarnings(lm(as.formula(formula), data))
  kept <- function(covariance) unname(sqrt(diag(covariance)))
  list(
    formula = unbox(formula), terms = names(coef(model)), coef = unname(coef(model)),
    hc3 = kept(vcovHC(model, "HC3")),
    cluster = kept(vcovCL(model, data$k[as.integer(names(fitted(model)))], type = "HC1"))
  )
})
lines <- vapply(answers, toJSON, "", digits = I(13), na = "null")
writeLines(c("[", paste(lines, collapse = ",\n"), "]"), "formulas.json")
