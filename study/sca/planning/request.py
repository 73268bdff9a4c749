"""What the user asked for. None means: as the run already has it, or else the default."""

from dataclasses import dataclass, field
from pathlib import Path

from study.sca.intake.options import ReadOptions
from study.sca.planning.settings import ProtocolName, Search


@dataclass(frozen=True)
class SideChannelRequest:
    spaces: tuple[str, ...]
    out: Path | None = None
    data: Path | None = None
    reading: ReadOptions = field(default_factory=ReadOptions)
    byte: int | None = None
    sizes: tuple[int, ...] | None = None
    attack_sets: int | None = None
    attack_traces: int | None = None
    models: int | None = None
    epochs: int | None = None
    seed: int | None = None
    repeats: int | None = None
    remedies: tuple[str, ...] | None = None
    protocol: ProtocolName | None = None
    search: Search | None = None
    prune: bool | None = None
    network: str | None = None
    """module:function"""
    labels: str | None = None
    """module:function"""
    whole_key: bool = False
    cuda_graphs: bool = False

    @property
    def folder(self) -> Path:
        """Without `out`, studies that could not share a run get different folders."""
        parts = [
            "+".join(Path(space).stem for space in self.spaces),
            self.data and self.data.resolve().stem,
            self.reading.attack_data and self.reading.attack_data.resolve().stem,
            self.reading.window
            and f"from{self.reading.window[0]}to{self.reading.window[1] or 'end'}",
            self.byte is not None and f"byte{self.byte}",
            self.seed and f"seed{self.seed}",
            self.labels and self.labels.rpartition(":")[2],
            self.search is Search.OPTUNA and self.search,
            self.protocol is ProtocolName.PAPER and self.protocol,
        ]
        return self.out or Path("runs", "-".join(part for part in parts if part))
