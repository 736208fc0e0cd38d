"""Programs planted in two batches of cells, found with the batches' labels and without."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn import decomposition

import rankfold

N_PROGRAMS, N_GENES, N_CELLS = 5, 300, 1000
PICTURE = "two-batches.png"


def sequence(random):
    """Counts, and each cell's batch and usage, sorted by batch and leading program."""
    markers = np.kron(np.eye(N_PROGRAMS), np.ones(N_GENES // N_PROGRAMS))
    programs = markers * random.gamma(2, 1, N_GENES)
    usage = random.dirichlet([0.15] * N_PROGRAMS, N_CELLS)
    batch = np.arange(N_CELLS) * 2 // N_CELLS
    usage = usage[np.lexsort((usage.argmax(axis=1), batch))]
    # Each batch captures the genes at rates of its own, over an ambient level of its own.
    capture, ambient = random.lognormal(0, 0.6, (2, N_GENES)), random.gamma(0.5, 1, (2, N_GENES))
    return random.poisson((usage @ programs + ambient[batch]) * capture[batch]), batch, usage


def matched(W, usage):
    """W's columns in the planted order, and the correlation of each with its planted usage."""
    correlations = np.corrcoef(usage.T, W.T)[:N_PROGRAMS, N_PROGRAMS:]
    planted, found = linear_sum_assignment(correlations, maximize=True)
    return W[:, found], correlations[planted, found]


def draw(usages):
    figure, panels = plt.subplots(len(usages), figsize=(8, 5), sharex=True, layout="constrained")
    for panel, (title, W) in zip(panels, usages.items(), strict=True):
        image = panel.imshow((W / W.max(axis=0)).T, aspect="auto", interpolation="none")
        panel.axvline(N_CELLS / 2, color="white")
        panel.set(title=title, ylabel="program", yticks=range(N_PROGRAMS))
    panels[-1].set_xticks([N_CELLS / 4, 3 * N_CELLS / 4], ["cells of batch 0", "cells of batch 1"])
    figure.colorbar(image, ax=panels, label="usage, as a share of the program's greatest")
    figure.savefig(PICTURE)


def main():
    counts, batch, usage = sequence(np.random.default_rng(0))
    ours = rankfold.NMF(N_PROGRAMS, scale="rms", random_state=0)
    peer = decomposition.NMF(N_PROGRAMS, max_iter=2000, random_state=0)
    fits = {
        "rankfold NMF, with batch=": ours.fit_transform(counts, batch=batch),
        # The same scales, but over both batches at once.
        "scikit-learn NMF": peer.fit_transform(counts / np.sqrt(np.mean(counts**2, axis=0))),
    }
    print(f"\n{N_PROGRAMS} programs planted in {N_CELLS} cells of two batches.")
    print(f"\n{'Usages':<30}correlation with the planted ones")
    usages = {"planted": usage}
    for name, W in fits.items():
        usages[name], correlations = matched(W, usage)
        print(f"  {name:<28}" + "".join(f"{each:<7.2f}" for each in correlations))
    draw(usages)
    print(f"\nThe picture is {PICTURE}.")


if __name__ == "__main__":
    main()
