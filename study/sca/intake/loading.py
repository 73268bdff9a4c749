"""Opens what --data names, and cuts its window."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from study.commands import command
from study.errors import InputError, reading, unknown_name
from study.memory import check_fits
from study.options import InMemory
from study.sca.intake.inputs import is_recorded
from study.sca.intake.metadata import (
    completed,
    is_decryption,
    swapped,
    with_ciphertext,
    with_key_of,
)
from study.sca.intake.published_key import with_published_key
from study.sca.intake.stretches import Stretch, repaired
from study.traces.catalogue import CATALOGUE, PublicDataset, fetch
from study.traces.formats import open_arrays, open_traces
from study.traces.options import ReadOptions
from study.traces.preprocessing.pipeline import Preprocessing
from study.traces.source import TraceGroup, TraceSource


@dataclass(frozen=True)
class Opened:
    """A trace file with its metadata. No sample has been read yet."""

    source: TraceSource
    preprocessing: Preprocessing
    """The window and the averaging, which `source` has had."""
    uncut: TraceSource
    """The same traces, with every stored sample, and with any ciphertext that was computed."""
    public: PublicDataset | None
    """Its entry in the catalogue, if --data named one."""
    decrypts: bool = False
    """The device decrypts, so the file's input is now `ciphertext` and its output `plaintext`."""

    @property
    def stored_samples(self) -> int:
        return self.uncut.profiling.samples

    @property
    def lacks_ciphertext(self) -> bool:
        return not all(is_recorded(group.fields, "ciphertext") for group in self.source.groups)

    def repaired(self, slips: Sequence[Sequence[Stretch]]) -> "Opened":
        """With each group's traces paired with their own texts."""

        def of(source: TraceSource) -> TraceSource:
            return source.with_groups(list(map(repaired, source.groups, slips)))

        with reading(self.source.name):
            return replace(self, source=of(self.source), uncut=of(self.uncut)) if slips else self


def open_data(data: Path | InMemory, options: ReadOptions, as_aes: bool = False) -> Opened:
    """Opens a file, a folder, a public data set or arrays, with the options' keys and window.

    With `as_aes`, texts that the key proves to be a decryption's get AES's names for them.
    """
    source, public = _open(data, options)
    if options.attack_data:
        second, _ = _open(options.attack_data, options)
        name = f"{source.name} and {second.name}"
        inventory = f"{source.inventory}; {second.inventory}"
        source = TraceSource(name, source.profiling, second.groups[-1], inventory)
    if options.attack_key and source.attack is None:
        raise InputError("--attack-key needs --attack-data, or a file with an attack group.")
    with reading(source.name):
        groups = [completed(source.profiling, options.key, "--key")]
        decrypts = as_aes and is_decryption(groups[0].fields)
        named = swapped if decrypts else lambda group: group
        groups = [named(groups[0])]
        if source.attack:
            attack = completed(named(source.attack), options.attack_key, "--attack-key")
            groups.append(with_key_of(groups[0], attack))
        cutting = Preprocessing.cutting(_windows(groups, options), options.average or 1)
    cut = source.with_groups(list(map(cutting.apply, groups)))
    groups = list(map(with_ciphertext, groups)) if as_aes else groups
    return Opened(cut, cutting, source.with_groups(groups), public, decrypts)


def check_fits_in_memory(source: TraceSource) -> None:
    check_fits(sum(group.nbytes for group in source.groups), "its traces", shorter_traces())


def shorter_traces() -> str:
    survey = command("analyze.py", "traces")
    return f"Give --window START:STOP or --average N; `{survey}` finds a window."


def _open(data: Path | InMemory, options: ReadOptions) -> tuple[TraceSource, PublicDataset | None]:
    choices = options.field or {}
    if isinstance(data, InMemory):
        return open_arrays(data, choices), None
    if data.exists() or data.suffix or len(data.parts) > 1:
        return open_traces(data, choices), None
    if data.name not in CATALOGUE:
        unknown = unknown_name("data set", data.name, CATALOGUE)
        raise InputError(f"{data} is no file or folder, and an {unknown}")
    public = CATALOGUE[data.name]
    path = fetch(public)
    source = replace(open_traces(path, choices), name=data.name)
    has_own_key = choices.get("key") == "none" and (options.key or options.attack_key)
    if public.key and not has_own_key:
        with reading(f"{data.name} ({path})"):
            groups = [with_published_key(group, public.key) for group in source.groups]
        source = source.with_groups(groups)
    if public.profiling and source.attack:
        whole = source.profiling.followed_by(source.attack)
        groups = [whole.part(0, public.profiling), whole.part(public.profiling, whole.count)]
        source = source.with_groups(groups)
    return source, public


def _windows(groups: list[TraceGroup], options: ReadOptions) -> list[tuple[int, int]]:
    """The spans of --window, or the whole trace, if every group has those samples."""
    lengths = [group.samples for group in groups]
    asked = options.window or ((0, None),)
    if asked[-1][1] is None and len(set(lengths)) > 1:
        raise InputError(
            f"profiling traces have {lengths[0]:,} samples and attack traces {lengths[1]:,}. If"
            " they start at the same moment, give a --window that both have."
        )
    spans = [(start, lengths[0] if stop is None else stop) for start, stop in asked]
    shortest, average = min(lengths), options.average or 1
    for start, stop in spans:
        if not start < stop <= shortest:
            raise InputError(
                f"--window {start}:{stop} is empty, or goes beyond its {shortest:,} samples."
            )
        if (width := stop - start) < average:
            raise InputError(f"--average {average} is more than the window's {width} samples.")
    return spans
