"""How often `bootstrap`'s 90% intervals hold the truth, on planted data.

    python benches/intervals.py [--seeds 50]

It counts the planted entries that are not zero, and the shares that are not whole.
"""

import argparse
from collections import defaultdict

import numpy as np
from scipy.optimize import linear_sum_assignment

from harness import Row, print_table
from rankfold import NMF, bootstrap

NOISES = {
    "Poisson": lambda random, means: random.poisson(means),
    "10% of the value": lambda random, means: means * random.normal(1, 0.1, means.shape),
    "even and signed": lambda random, means: random.normal(means, 3),
}


def coverage(noise: str, has_zeros: bool, seeds: int) -> Row:
    hits = defaultdict(list)
    for seed in range(seeds):
        random = np.random.default_rng(seed)
        H = 30 * random.gamma(1, 1, (3, 16))
        if has_zeros:
            H *= random.random(H.shape) < 0.6
            H[:, :3], H[0, ~H.any(axis=0)] = 60 * np.eye(3), 30
        X = NOISES[noise](random, random.gamma(0.5, 2, (200, 3)) @ H)
        model = NMF(3, allow_negative=True, max_iter=999, random_state=0).fit(X)
        unit = H / np.linalg.norm(H, axis=1, keepdims=True)
        order = linear_sum_assignment(model.components_ @ unit.T, maximize=True)[1]
        result = bootstrap(model, X, random_state=seed)
        truths = {"components": unit, "contributions": H, "shares": H / H.sum(axis=0)}
        for name, truth in truths.items():
            truth, (_, low, high) = truth[order], getattr(result, name)
            hits[name] += [*((low <= truth) & (truth <= high))[(truth > 0) & (truth != 1)]]
    names = {"noise": noise, "H has zeros": "yes" if has_zeros else "no"}
    return names | {name: f"{np.mean(each):.1%}" for name, each in hits.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=50)
    seeds = parser.parse_args().seeds
    cases = [*((noise, True) for noise in NOISES), ("Poisson", False)]
    print_table(coverage(noise, has_zeros, seeds) for noise, has_zeros in cases)


if __name__ == "__main__":
    main()
