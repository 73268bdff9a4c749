"""Attacks outside a study: by saved models or by correlation, or on another framework's outputs."""

from study.attack.saved import SavedModel, load_model

__all__ = ["SavedModel", "load_model"]
