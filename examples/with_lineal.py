"""The two fits of from_scratch.py in lineal, and how closely they agree."""

import from_scratch
import numpy as np

import lineal

X, y = from_scratch.make_data()

exact = lineal.fit(X, y)
textbook = lineal.SGD(0.01, batch_size=10, epochs=50, shuffle=False, init="zeros", plain=True)
descent = lineal.fit(X, y, solver=textbook)

print(exact, end="\n\n")
for name, model, by_hand in [
    ("Normal equations", exact, from_scratch.normal_equations(X, y)),
    ("Gradient descent", descent, from_scratch.gradient_descent(X, y)),
]:
    gap = np.abs([model.intercept, *model.coef] - by_hand).max()
    print(f"{name}: lineal and NumPy differ by {gap:.0e}")
    assert gap < 1e-12
