"""The columns of the trial dataframe. Any other column is a hyperparameter."""

from study.records.rows import RowKey
from study.sca.metrics.scores import Score

PER_SET_METRICS = ("set_ge", "set_sr", "set_tn")
SCORED_METRICS = ("ge", "sr", "tn", "sets_broken", "pooled_rank", *PER_SET_METRICS)

RECORD_COLUMNS = (
    *RowKey._fields,
    *("screening", "search", "leakage", "classes", "shared_key", "needs_control", "simulated"),
    *("strength", "params"),
    *("status", "error", "epochs_trained", "majority_rate", "running_accuracy"),
    *("train_accuracy", "train_loss", "val_accuracy", "val_loss", "val_pi", "halfway_pi"),
    *("attack_traces", "attack_sets", "selection_sets", "pooled_traces", "lead"),
    *(score.column(metric) for score in Score for metric in SCORED_METRICS),
    *("seconds", "device", "precision", "release"),
)

AUXILIARY_COLUMNS = (
    *("method", "best_epoch", "members", "candidates", "points"),
    *("excess_lead", "text_pull"),
)
"""Of the auxiliary attacks only."""

VERDICT_COLUMNS = (
    *("byte", "leakage", "classes", "shared_key", "lead", "pooled_traces"),
    *("attack_traces", "attack_sets", "selection_sets"),
    *(score.column(name) for score in Score for name in ("pooled_rank", "set_ge", "set_tn")),
)
