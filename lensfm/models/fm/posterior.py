"""A chain's draws, summarised as a few snapshots: each is the mean over a stretch of sweeps.

One mean over all sweeps would blur factors that drift, and every draw would be too much to keep.
"""

from dataclasses import replace

import numpy as np

from lensfm.core.arrays import Array
from lensfm.core.threads import parallel_map
from lensfm.features.matrix import BlockMatrix
from lensfm.features.names import SIDES
from lensfm.models.fm.chain import Chain
from lensfm.models.fm.kernels.least_squares import update_mean
from lensfm.models.fm.kernels.regression import BIAS_COLUMN
from lensfm.models.fm.scaling import TargetScaling
from lensfm.models.fm.weights import FMWeights, Prior

PROBES = 2000  # random (user, item) pairs, whose scores show how far the draws really spread


class RunningMean:
    """The mean in each snapshot of an array that the chain rewrites in place."""

    def __init__(self, live: Array, n_snapshots: int, with_variance: bool = False) -> None:
        self.live = live
        self.counts = np.zeros(n_snapshots, np.float32)
        self._means = np.zeros((n_snapshots, *live.shape), np.float32)
        self._mean_square = np.zeros(live.shape, np.float32) if with_variance else None

    def add(self, snapshot: int) -> None:
        """Count the array's present values towards a snapshot, or towards the only one."""
        snapshot = min(snapshot, len(self.counts) - 1)
        self.counts[snapshot] += 1
        update_mean(self._means[snapshot].ravel(), self.live.ravel(), int(self.counts[snapshot]))
        if self._mean_square is not None:
            update_mean(
                self._mean_square.ravel(), np.square(self.live).ravel(), int(self.counts.sum())
            )

    @property
    def means(self) -> Array:
        """[rows, snapshots, ...], of the snapshots that have begun."""
        return np.moveaxis(self._means[: np.count_nonzero(self.counts)], 0, 1)

    def variance(self) -> Array:
        """Return the variance within the snapshots."""
        assert self._mean_square is not None
        shares = self.counts[self.counts > 0] / self.counts.sum()
        between = np.einsum("nsk,nsk,s->nk", self.means, self.means, shares)
        return np.asarray(np.maximum(self._mean_square - between, 0))


class Posterior:
    """Collects `n_sweeps` draws of a chain."""

    def __init__(self, chain: Chain, n_sweeps: int, n_snapshots: int) -> None:
        self.chain, state = chain, chain.state
        n_snapshots = min(n_snapshots, n_sweeps)
        self.snapshot_of_sweep = np.arange(n_sweeps) * n_snapshots // n_sweeps
        self.recorded = 0
        blocks = state.blocks.items()
        self.vectors = {name: RunningMean(b.vectors, n_snapshots, True) for name, b in blocks}
        self.id_weights = {name: RunningMean(b.id_weights, n_snapshots) for name, b in blocks}
        self.features = {name: RunningMean(b.feature_weights, n_snapshots) for name, b in blocks}
        self.precisions = {name: RunningMean(b.precision, n_snapshots) for name, b in blocks}
        self.sessions = {name: RunningMean(s.bias, 1) for name, s in state.sessions.items()}
        # Sums over the draws.
        self.session_precisions = np.zeros(len(state.sessions))
        self.inverse_alpha, self.inverse_tau = 0.0, np.zeros(len(state.vectors))
        rng = np.random.default_rng(0)  # not the chain's, which recording must not disturb
        self.probes = {
            side: rng.choice(block.n_rows, PROBES, p=block.counts / block.counts.sum())
            for side, block in blocks
            if side in SIDES
        }
        self.probe_scores = RunningMean(np.zeros((PROBES, 1), np.float32), n_snapshots, True)
        self.probits = None
        if chain.latent:
            sample = chain.latent.probits[:: 1 + len(state.targets) // PROBES, None]
            self.probits = RunningMean(sample, 1, with_variance=True)

    def record(self) -> None:
        """Add the chain's present draw."""
        chain, snapshot = self.chain, int(self.snapshot_of_sweep[self.recorded])
        kinds = self.vectors, self.sessions, self.id_weights, self.features, self.precisions
        means = [mean for kind in kinds for mean in kind.values()]
        is_large = sum(mean.live.size for mean in means) > 1 << 20
        list((parallel_map if is_large else map)(lambda mean: mean.add(snapshot), means))
        user, item = (chain.state.blocks[side].vectors[self.probes[side]] for side in SIDES)
        products = np.einsum("nk,nk->n", user[:, BIAS_COLUMN + 1 :], item[:, BIAS_COLUMN + 1 :])
        self.probe_scores.live[:, 0] = user[:, BIAS_COLUMN] + item[:, BIAS_COLUMN] + products
        self.probe_scores.add(snapshot)
        if self.probits:
            self.probits.add(0)
        self.session_precisions += [each.precision for each in chain.state.sessions.values()]
        self.inverse_alpha += 1 / chain.state.alpha
        self.inverse_tau += 1 / chain.tau
        self.recorded += 1

    def weights(self, matrix: BlockMatrix, scaling: TargetScaling) -> FMWeights:
        """Return the snapshots so far. That changes neither them nor the chain."""
        state, used = self.chain.state, slice(BIAS_COLUMN, self.chain.state.size)
        noise_variance = self.inverse_alpha / self.recorded
        precisions = {name: each.means[used].T.copy() for name, each in self.precisions.items()}
        variances = self._score_variances(precisions)
        blocks, means, noise_factors = {}, {}, {}
        for name, block in state.blocks.items():
            own = self.id_weights[name].means[..., used], self.features[name].means[..., used]
            blocks[name], mean = block.in_column_order(*own)
            if mean is not None:
                means[name] = mean
                factors = self.inverse_tau[block.span] / self.recorded
                factors *= noise_variance if name == "item" else 1  # one side carries 1 / alpha
                noise_factors[name] = np.append(factors, factors.mean()).astype(np.float32)
        session_precisions = (self.session_precisions / self.recorded).tolist()
        for (name, session), precision in zip(
            state.sessions.items(), session_precisions, strict=True
        ):
            blocks[name] = self.sessions[name].means[..., None].copy()
            sizes = np.diff(session.indptr, append=session.indptr[-1]).astype(np.float32)
            variances[name] = 1 / (precision + sizes / noise_variance)
        if self.probits:
            # The mean of Phi(x) over x ~ Normal(m, v) is Phi(m / sqrt(1 + v)).
            slope = float(1 + self.probits.variance().mean()) ** -0.5
            scaling = replace(scaling, slope=slope, offset=(slope - 1) * scaling.mean)
        prior = Prior(precisions["user"], session_precisions=session_precisions)
        return FMWeights(matrix, scaling, blocks, prior, False, means, variances, noise_factors)

    def _score_variances(self, precisions: dict[str, Array]) -> dict[str, Array]:
        """Return what each row, and then an unknown one, adds to a score's variance in a snapshot.

        That is each factor's posterior variance, times the mean square of what it multiplies.
        """
        state, used = self.chain.state, slice(BIAS_COLUMN, self.chain.state.size)
        within = {name: each.variance()[:, used] for name, each in self.vectors.items()}
        mean_squares = {}
        for name, block in state.blocks.items():
            means = self.vectors[name].means[..., used]
            squares = np.einsum("nsk,nsk->nk", means, means) / means.shape[1] + within[name]
            mean_squares[name] = np.einsum("n,nk->k", block.counts / block.counts.sum(), squares)
        variances = {}
        for name in state.blocks:
            multiplies = np.sum(
                [own for other, own in mean_squares.items() if other != name], axis=0
            )
            multiplies[0] = 1  # the bias
            prior_variance = 1 / precisions[name].mean(axis=0)
            rows = np.einsum("nk,k->n", within[name], multiplies)
            variances[name] = np.append(rows, (prior_variance * multiplies).sum()).astype(
                np.float32
            )
        # That overcounts, since factors can rotate together and leave every score as it was.
        expected = sum(variances[side][rows].mean() for side, rows in self.probes.items())
        correction = self.probe_scores.variance().mean() / max(expected, 1e-12)
        for each in variances.values():
            each[:-1] *= correction
        return variances
