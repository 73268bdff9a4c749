"""A user's traces, made ready for a study: looked at, paired with their texts, and prepared.

The options on preprocessing say what the networks get. The first look makes its own best attempt.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from study.errors import InputError, reading
from study.options import flag
from study.records.continuation import unchanged
from study.records.migration import Manifest
from study.sca.first_look import FirstLook
from study.sca.intake.loading import Opened
from study.sca.intake.looking import Look, look_at, prepared, t_test
from study.sca.intake.metadata import key_bits
from study.sca.intake.notes import DECRYPTION, Note, Topic
from study.sca.intake.slip_search import find_slips, slip_notes
from study.sca.intake.stretches import Stretch, describe_slips
from study.sca.intake.summary import summarised
from study.sca.leakage import Target
from study.sca.planning.data import Measured, StudyData, measured_data
from study.sca.planning.request import SideChannelRequest, option_text
from study.sca.planning.settings import FirstLookMode, ProtocolName, Settings, Slips
from study.traces.options import Align, PreparationOptions, Switch
from study.traces.preprocessing.pipeline import Preprocessing
from study.traces.source import TraceSource

_STEPS = ("align", "level", "filter")
AS_THEY_ARE = PreparationOptions(align=Align.OFF, level=Switch.OFF, filter=Switch.OFF)


@dataclass(frozen=True)
class Capture:
    data: StudyData
    settings: Settings
    steps: PreparationOptions
    """For the networks' traces."""


def ready_capture(
    request: SideChannelRequest, stored: Manifest, opened: Opened, own: Sequence[Target]
) -> Capture:
    """`own` are the user's labels. A run that goes on replays all that it decided at its start."""
    before = stored.get("data", {})
    slips = [[Stretch(*each) for each in group] for group in before.get("slips", ())]
    measured = measured_data(request, stored, opened.repaired(slips))
    is_new = not stored or measured.data.starts_again
    options = _kept_options(request, stored, measured.settings)
    steps = PreparationOptions.of(**{name: options[name] for name in _STEPS})
    first_look, look = None if is_new else FirstLook.stored_in(stored), None
    notes: list[Note] = []
    with reading(opened.source.name):
        if options["first_look"] == FirstLookMode.ON and not first_look:
            look = _best_look(measured, steps, own)
            if options["slips"] == Slips.MEND and not slips:
                slips, notes = find_slips(look, opened.uncut, measured.kept)
                if slips and stored:
                    raise InputError(
                        f"its texts have slipped: {describe_slips(next(filter(None, slips)))}. This"
                        " run was made without mending that, so give another --out."
                    )
    if look and slips and not stored:
        measured = measured_data(request, stored, opened.repaired(slips))
        look = _best_look(measured, steps, own)
    data = measured.data
    if look:
        tested = t_test(measured.whole, data.preprocessing, look.for_networks)
        doubts = [note.text for note in notes]
        first_look = summarised(look, tested, data.stored, opened.lacks_ciphertext, doubts)
    if not is_new:
        preprocessing = Preprocessing.from_plain(before["preprocessing"])
    elif look and all(options[name] == Switch.AUTO for name in _STEPS):
        preprocessing = look.for_networks
    else:
        preprocessing = prepared(measured.to_look_at, data.preprocessing, steps, own)
    bits = None if own else key_bits(opened.source.profiling.fields)
    handling = {"options": options, "slips": slips, "decrypts": opened.decrypts}
    notes = [*slip_notes(slips, opened.source), *data.notes]
    notes += [DECRYPTION] if opened.decrypts else []
    notes += [Note(Topic.KEY, text) for text in first_look.warnings] if first_look else []
    data = replace(
        data,
        preprocessing=preprocessing,
        notes=tuple(notes),
        first_look=first_look,
        handling=handling | ({"key_bits": bits} if bits else {}),
    )
    return Capture(data, measured.settings, steps)


def simulated_capture(
    request: SideChannelRequest,
    stored: Manifest,
    data: StudyData,
    settings: Settings,
    own: Sequence[Target],
) -> Capture:
    """The simulator's traces need no preparing, but get the first look's attacks like any."""
    mode, first_look = _kept_options(request, stored, settings)["first_look"], None
    if mode == FirstLookMode.ON and not (first_look := FirstLook.stored_in(stored)):
        source = TraceSource(data.name, data.stored.profiling)
        look = look_at(source, data.preprocessing, AS_THEY_ARE, own)
        first_look = replace(summarised(look, None, data.stored, False, []), left_alone=[])
    data = replace(data, first_look=first_look, handling={"options": {"first_look": mode}})
    return Capture(data, settings, AS_THEY_ARE)


def _kept_options(
    request: SideChannelRequest, stored: Manifest, settings: Settings
) -> Mapping[str, Any]:
    """As text. A run that stored none had no preprocessing, and now gets a first look."""
    before = stored["data"].get("options", dict.fromkeys(_STEPS, Switch.OFF)) if stored else {}

    def kept(name: str, default: str) -> str:
        asked = option_text(getattr(request, name))
        return str(unchanged(flag(name), asked, before.get(name), default))

    options = {"first_look": kept("first_look", FirstLookMode.ON)}
    is_raw = options["first_look"] == FirstLookMode.OFF or settings.protocol is ProtocolName.PAPER
    options |= {name: kept(name, Switch.OFF if is_raw else Switch.AUTO) for name in _STEPS}
    return options | {"slips": kept("slips", Slips.MEND)}


def _best_look(measured: Measured, steps: PreparationOptions, own: Sequence[Target]) -> Look:
    """With the steps that the traces call for, or with those that the user forces, if better."""
    forced = {
        name: value
        for name in _STEPS
        if (value := getattr(steps, name)) not in (None, Align.AUTO, Align.OFF)
    }
    candidates = [PreparationOptions(**forced)] if forced else []
    looks = (
        look_at(measured.to_look_at, measured.data.preprocessing, each, own)
        for each in (*candidates, PreparationOptions())
    )
    return max(looks, key=lambda look: look.survey.strength)
