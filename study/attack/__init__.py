"""Attacks outside a study: with a run's saved models, or on another framework's outputs."""

from study.attack.saved import SavedModel, load_model

__all__ = ["SavedModel", "load_model"]
