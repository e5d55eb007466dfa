"""A chain's draws, boiled down to a few snapshots: each is the mean over a run of sweeps.

One mean over all sweeps would blur factors that drift, and every draw would be too much to keep.
"""

from functools import cached_property

import numpy as np

from lensfm.core.arrays import Array
from lensfm.core.threads import parallel_map
from lensfm.features.groups import SIDES
from lensfm.model.weights import Prior, Weights
from lensfm.solvers.alternating_kernels import BIAS
from lensfm.solvers.chain import Chain

PROBES = 2000


class _Mean:
    """Of an array that the chain rewrites in place, for each run of sweeps."""

    def __init__(self, live: Array, lengths: Array, with_variance: bool = False) -> None:
        self.live, self.lengths = live, lengths
        self.sums = np.zeros((len(lengths), *live.shape), np.float32)
        self.squares = np.zeros(live.shape, np.float32) if with_variance else None

    def add(self, run: int) -> None:
        self.sums[run if len(self.lengths) > 1 else 0] += self.live
        if self.squares is not None:
            self.squares += np.square(self.live)

    @cached_property
    def means(self) -> Array:
        """[row, run, ...], once all is added. It takes the place of the sums."""
        np.divide(self.sums.T, self.lengths, out=self.sums.T)
        return np.moveaxis(self.sums, 0, 1)

    def variance(self) -> Array:
        """Inside the runs."""
        assert self.squares is not None
        between = np.einsum("nsk,nsk,s->nk", self.means, self.means, self.lengths)
        return np.maximum(self.squares - between, 0) / self.lengths.sum()


class Posterior:
    def __init__(self, chain: Chain, sweeps: int, snapshots: int) -> None:
        self.chain, state = chain, chain.state
        self.runs = np.arange(sweeps) * min(snapshots, sweeps) // sweeps
        self.recorded = 0
        each, whole = np.bincount(self.runs).astype(np.float32), np.array([sweeps], np.float32)
        axes = state.axes.items()
        self.vectors = {name: _Mean(axis.vectors, each, True) for name, axis in axes}
        self.means = {name: _Mean(axis.means, each) for name, axis in axes}
        self.features = {name: _Mean(axis.weights, each) for name, axis in axes}
        self.precisions = {name: _Mean(axis.precision, each) for name, axis in axes}
        self.sessions = {name: _Mean(s.bias, whole) for name, s in state.sessions.items()}
        self.session_precisions = np.zeros(len(state.sessions))
        self.noise_variance, self.row_variances = 0.0, np.zeros(len(state.roots))
        # Random pairs of a user and an item, whose scores show how far the draws really spread.
        (rng,) = chain.rng.spawn(1)
        self.probes = {
            side: rng.choice(axis.rows, PROBES, p=axis.runs.counts / len(state.targets))
            for side, axis in axes
            if side in SIDES
        }
        self.probe_scores = _Mean(np.zeros((PROBES, 1), np.float32), each, True)

    def record(self) -> None:
        chain, run, share = self.chain, self.runs[self.recorded], 1 / len(self.runs)
        kinds = self.vectors, self.sessions, self.means, self.features, self.precisions
        means = [mean for kind in kinds for mean in kind.values()]
        large = sum(mean.live.size for mean in means) > 1 << 20
        list((parallel_map if large else map)(lambda mean: mean.add(run), means))
        user, item = (chain.state.axes[side].vectors[self.probes[side]] for side in SIDES)
        products = np.einsum("nk,nk->n", user[:, BIAS + 1 :], item[:, BIAS + 1 :])
        self.probe_scores.live[:, 0] = user[:, BIAS] + item[:, BIAS] + products
        self.probe_scores.add(run)
        self.session_precisions += [share * s.precision for s in chain.state.sessions.values()]
        self.noise_variance += float(share / chain.noise_precision)
        self.row_variances += share / chain.row_precision
        self.recorded += 1

    def weights(self, intercept: float, unit: float) -> Weights:
        state, used = self.chain.state, slice(1, self.chain.state.size)
        blocks, means, noise_factors = {}, {}, {}
        vectors = {name: each.means[..., used] for name, each in self.vectors.items()}
        precisions = {name: each.means[used].T for name, each in self.precisions.items()}
        variances = self._doubts(vectors, precisions)
        for name, axis in state.axes.items():
            deviations = vectors[name] - self.means[name].means[..., used]
            blocks[name], mean = axis.columns(deviations, self.features[name].means[..., used])
            if name in SIDES and mean is not None:
                means[name] = mean
                rows = self.row_variances[axis.span] * (
                    self.noise_variance if name == "item" else 1
                )
                noise_factors[name] = np.append(rows, rows.mean()).astype(np.float32)
        for (name, session), precision in zip(
            self.sessions.items(), self.session_precisions, strict=True
        ):
            blocks[name] = session.means[..., None]
            sizes = np.diff(state.sessions[name].starts, append=state.sessions[name].starts[-1])
            variances[name] = 1 / (
                float(precision) + sizes.astype(np.float32) / self.noise_variance
            )
        prior = Prior(precisions["user"], session_precisions=self.session_precisions.tolist())
        return Weights(
            intercept,
            unit,
            blocks,
            means=means,
            prior=prior,
            variances=variances,
            noise_factors=noise_factors,
        )

    def _doubts(self, vectors: dict[str, Array], precisions: dict[str, Array]) -> dict[str, Array]:
        """What each row, and then an unknown one, adds to a score's variance inside a run."""
        state = self.chain.state
        within = {name: each.variance()[:, 1 : state.size] for name, each in self.vectors.items()}
        # How far a unit of doubt in one factor moves a score: the partners' mean square.
        powers = {
            name: np.average(
                np.square(vectors[name]).mean(axis=1) + within[name], 0, axis.runs.counts
            )
            for name, axis in state.axes.items()
        }
        doubts = {}
        for name in state.axes:
            leverage = np.sum([power for other, power in powers.items() if other != name], axis=0)
            leverage[0] = 1
            variances = np.vstack([within[name], 1 / precisions[name].mean(0)])
            doubts[name] = (variances * leverage).sum(axis=1).astype(np.float32)
        # That overcounts, since factors can turn together and leave every score as it was.
        expected = sum(doubts[side][rows].mean() for side, rows in self.probes.items())
        correction = self.probe_scores.variance().mean() / max(expected, 1e-12)
        for each in doubts.values():
            each[:-1] *= correction
        return doubts
