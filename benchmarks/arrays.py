"""Spends its time in numpy, in many short calls."""

import numpy

numbers = numpy.random.default_rng(1).random(20_000)
for _ in range(3000):
    numpy.histogram(numpy.sort(numbers).cumsum(), bins=50)
