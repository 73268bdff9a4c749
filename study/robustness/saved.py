"""The networks that a robustness run has saved."""

from torch import nn

from study.errors import InputError
from study.records.models import read_model
from study.robustness.networks import restored_network
from study.robustness.records import RobustnessRun
from study.robustness.rows import WidthKey
from study.words import listed


def load_network(run: RobustnessRun, key: WidthKey) -> nn.Module:
    """On the CPU and in evaluation mode, from images in [0, 1] to logits."""
    rows = run.rows()
    for place, name in enumerate(WidthKey._fields):
        known = sorted({each[place] for each in rows if each[:place] == key[:place]})
        if key[place] not in known:
            choices = listed(map(str, known)) or "no finished training"
            within = f" at width {key.width}" if name == "repeat" else ""
            raise InputError(f"`{name}` is {key[place]!r}, and this run has {choices}{within}.")
    row = rows[key]
    if not run.leaves_weights(row):
        raise InputError(f"The training {key.file_stem} {row['status']}, and left no network.")
    data, path = run.manifest()["data"][key.space], run.weights_path(WidthKey.of(row))
    build = row["network"], row["width"], tuple(data["shape"]), len(data["class_names"])
    remedy = "Repeating the study's command trains it again."
    try:
        network = restored_network(*build, read_model(path).arrays)
    except InputError as error:
        raise InputError(f"{error}. {remedy}") from error
    if network is None:
        raise InputError(f"{path} holds another network's weights. Delete it. {remedy}")
    return network
