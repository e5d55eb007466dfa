"""The Bayesian factorization machine (Freudenthaler et al. 2011), by Gibbs sampling."""

from collections.abc import Iterator

from pydantic import Field

from lensfm.features.matrix import BlockMatrix
from lensfm.solvers.base import Epoch, Epochs, Rank, Solver, standardise


class Gibbs(Solver):
    """Prediction: the posterior mean of the FM less the pairs inside a block.

    Each weight has a normal prior, with a precision for its group and factor. A rating's noise
    precision is the product of a global one, the user's and the item's. All are sampled. An
    unknown id gets what its other features give.
    """

    rank: Rank = 46
    epochs: Epochs = 200
    snapshots: int = Field(default=6, ge=1, le=1000)

    def run(self, matrix: BlockMatrix) -> Iterator[Epoch]:
        from lensfm.solvers.chain import Chain
        from lensfm.solvers.posterior import Posterior

        self.check_fits(matrix, (40 + 16 * self.snapshots) * (self.rank + 16), 100)
        targets, intercept, unit = standardise(matrix.features.ratings.value)
        chain = Chain(matrix, self.rank, targets, self.seed)
        burn_in = self.epochs // 10
        posterior = Posterior(chain, self.epochs - burn_in, self.snapshots)
        for sweep in range(self.epochs):
            rmse = chain.sweep()
            if sweep >= burn_in:
                posterior.record()
            yield Epoch(unit * rmse, lambda: posterior.weights(intercept, unit))
        chain.state.forget_ratings()
