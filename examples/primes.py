"""A workflow in Python, which counts primes in parts.

finback run examples/primes.py -p below=1000000
"""

from math import isqrt

from finback import task, workflow


@task
def split(end: int, parts: int) -> list[list[int]]:
    return [[end * part // parts, end * (part + 1) // parts] for part in range(parts)]


@task(cache={"inputs": [], "ignore": ["time"]})
def count(span: list[int]) -> int:
    numbers = range(max(span[0], 2), span[1])
    return sum(all(number % factor for factor in range(2, isqrt(number) + 1)) for number in numbers)


@task
def add(counts: list[int]) -> int:
    print(f"{sum(counts)} primes")
    return sum(counts)


@workflow
def primes(below: int = 100_000, parts: int = 8) -> int:
    """Counts the primes below a number."""
    return add(count.map(split(below, parts)))
