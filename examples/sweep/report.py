"""The last step of sweep.yaml."""


def best(fits: list[dict[str, float]]) -> dict[str, float]:
    winner = min(fits, key=lambda fit: fit["error"])
    print(f"the best of {len(fits)} fits has degree {winner['degree']}")
    return winner
