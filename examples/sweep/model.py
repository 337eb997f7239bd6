"""Ridge regression on the powers of x."""

import numpy


def prepare(count: int) -> None:
    generator = numpy.random.default_rng(0)
    x = generator.uniform(-1, 1, count)
    numpy.savez("points.npz", x=x, y=numpy.sin(4 * x) + generator.normal(0, 0.1, count))


def train(degree: int, penalty: float) -> dict[str, float]:
    """Fits every other point, and measures the error on the rest."""
    points = numpy.load("points.npz")
    powers, y = numpy.vander(points["x"], degree + 1), points["y"]
    seen = powers[::2]
    weights = numpy.linalg.solve(seen.T @ seen + penalty * numpy.eye(degree + 1), seen.T @ y[::2])
    error = numpy.mean((powers[1::2] @ weights - y[1::2]) ** 2)
    return {"degree": degree, "penalty": penalty, "error": float(error)}
