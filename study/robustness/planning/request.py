"""What the user asked for. None means: as the run already has it, or else as the space says."""

from dataclasses import dataclass
from pathlib import Path

from study.robustness.terms import AttackName, Norm


@dataclass(frozen=True)
class RobustnessRequest:
    spaces: tuple[str, ...]
    out: Path | None = None
    data: Path | None = None
    widths: tuple[int, ...] | None = None
    attacks: tuple[AttackName, ...] | None = None
    norm: Norm | None = None
    budgets: tuple[float, ...] | None = None
    train_images: int | None = None
    test_images: int | None = None
    epochs: int | None = None
    repeats: int | None = None
    seed: int | None = None

    @property
    def folder(self) -> Path:
        parts = [
            "+".join(Path(space).stem for space in self.spaces),
            self.data and self.data.resolve().stem,
            self.norm is Norm.LINF and self.norm,
            self.seed and f"seed{self.seed}",
        ]
        return self.out or Path("runs", "-".join(part for part in parts if part))
