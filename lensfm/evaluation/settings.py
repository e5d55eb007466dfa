"""`evaluate:` in params.yaml."""

from typing import Annotated, Literal

from pydantic import Field

from lensfm.core.settings import Settings

Cutoff = Annotated[int, Field(ge=1, le=10_000)]


class Evaluation(Settings):
    k: Cutoff | Annotated[list[Cutoff], Field(min_length=1, max_length=20)] = 10
    relevance_threshold: float | Literal["auto"] = "auto"
    repeats: bool = False  # items that the user already has may be listed, and count as hits
    recall_denominator: Literal["relevant", "capped"] = "relevant"  # capped is at most k
    max_catalog_users: int = Field(default=30_000, ge=1)  # past which the users are sampled

    @property
    def cutoffs(self) -> dict[str, int]:
        """Each cut-off under the ending of its metrics' names: "_at_k" for the first."""
        first, *others = [self.k] if isinstance(self.k, int) else self.k
        return {"_at_k": first} | {f"_at_{k}": k for k in others if k != first}
