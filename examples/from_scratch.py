"""Both algorithms of docs/theory.md in plain NumPy."""

import numpy as np


def make_data(rows=1000):
    """y = 2·x0 − 3·x1 + 0.5·x2 + 4, plus Gaussian noise with σ = 0.5."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 3))
    return X, X @ [2.0, -3.0, 0.5] + 4.0 + rng.normal(scale=0.5, size=rows)


def with_ones(X):
    """A column of ones makes the intercept one more weight, the first."""
    return np.column_stack([np.ones(len(X)), X])


def normal_equations(X, y):
    A = with_ones(X)
    return np.linalg.solve(A.T @ A, A.T @ y)


def gradient_descent(X, y, learning_rate=0.01, batch_size=10, epochs=50):
    """The rows were drawn at random, so they are taken in order. Sorted rows need a shuffle."""
    A = with_ones(X)
    w = np.zeros(A.shape[1])
    for _ in range(epochs):
        for start in range(0, len(y), batch_size):
            rows = slice(start, start + batch_size)
            errors = A[rows] @ w - y[rows]
            w -= learning_rate * A[rows].T @ errors / len(errors)
    return w


if __name__ == "__main__":
    X, y = make_data()
    w = normal_equations(X, y)
    print("Normal equations:", w)
    print("Gradient descent:", gradient_descent(X, y))
    print("σ² by maximum likelihood:", np.mean((y - with_ones(X) @ w) ** 2))
