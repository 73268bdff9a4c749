"""What `analyze.py simulate` was asked for. Its file keeps this, as JSON."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from study.sca.imperfections import Imperfections
from study.sca.leakage import Leakage
from study.sca.simulator import Device, Simulator
from study.sca.unmasked_device import ALL_BYTES, Keys, UnmaskedDevice
from study.traces.source import TraceSource


class Simulation(BaseModel):
    """Only bounded numbers and names, since it is read from files of any origin."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    device: Literal["masked", "hardware", "software", "bitwise", "unmasked"]
    byte: int = Field(ge=0, le=15)
    noise: float = Field(ge=0, le=1e6)
    samples: int = Field(ge=8, le=100_000)
    seed: int
    leakage: Leakage | None
    """None if nothing about the key leaks."""
    all_bytes: bool
    key_bits: int
    keys: Keys
    decrypts: bool
    jitter: int
    delays: int
    offset_step: float
    fixed_text: bool

    def built(self) -> Simulator | UnmaskedDevice:
        if self.device != "unmasked":
            return Simulator(Device(self.device), self.byte, self.noise, self.samples, self.seed)
        own = self.model_dump(include={"noise", "samples", "seed", "key_bits", "keys", "decrypts"})
        return UnmaskedDevice(self.leakage, ALL_BYTES if self.all_bytes else (self.byte,), **own)

    def source(self, profiling: int, attack: int) -> TraceSource:
        flaws = Imperfections(
            self.jitter, self.delays, offset_step=self.offset_step, seed=self.seed
        )
        return flaws.apply(self.built().source(profiling, attack, self.fixed_text))
