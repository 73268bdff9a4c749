"""How much of a study is left, and the time that --dry-run foretells."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import harmonic_mean
from typing import Any

from study.training.host import Host
from study.words import duration

_STARTUP_SECONDS = 30.0
"""Of Ray, its workers and the report."""


@dataclass(frozen=True)
class Estimate:
    """How long the rest of a study will take, in seconds of one worker."""

    work: float
    caveat: str
    """What it depends on. `{most}` stands for the time that `most_work` takes."""
    most_work: float = 0.0
    longest: float = 0.0
    """Of one training, which no number of workers shortens."""

    @classmethod
    def mean(cls, estimates: Sequence["Estimate"]) -> "Estimate":
        """Of unequal workers. Their rates add up, since a faster one takes more of the jobs.

        >>> Estimate.mean([Estimate(100, ""), Estimate(300, "")]).work
        150.0
        """
        names = ("work", "most_work", "longest")
        times = {name: harmonic_mean([getattr(each, name) for each in estimates]) for name in names}
        return cls(caveat=estimates[0].caveat, **times)

    def text(self, workers: int, place: str = "this machine") -> str:
        """With so many trainings at a time.

        >>> Estimate(540, "At most {most}.", most_work=1140).text(2)
        'About 5 min on this machine with 2 at a time (9 min of work). At most 10 min.'
        >>> Estimate(540, "", longest=450).text(2)[:11]
        'About 8 min'
        """

        def elapsed(work: float) -> str:
            return duration(_STARTUP_SECONDS + max(work / workers, self.longest))

        return (
            f"About {elapsed(self.work)} on {place} with {workers} at a time"
            f" ({duration(self.work)} of work). {self.caveat.format(most=elapsed(self.most_work))}"
        )


@dataclass(frozen=True)
class Timing:
    """A few steps of the study's own trainings, for a worker to time."""

    estimate: Callable[[Host], Estimate]
    memory: int
    """Bytes on a card."""
    nbytes: int = 0
    """Of the data that `estimate` carries along."""
    modules: Sequence[Any] = ()


@dataclass(frozen=True)
class Outlook:
    """The work that is left, with a guess for the trainings that results have yet to decide."""

    trainings: int
    cost: float
    """Nominal seconds."""
