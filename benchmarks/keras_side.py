"""What a user would otherwise run: Keras, and aisy-sca's guessing entropy.

The other benchmarks start this in an environment of its own, and give it a task as JSON:

    python -m venv keras-env
    keras-env/bin/pip install tensorflow-cpu scipy
    keras-env/bin/pip install --no-deps aisy-sca==0.2.7
"""

import contextlib
import importlib.util
import io
import json
import os
import runpy
import sys
import time
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np


def start_keras():
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    import keras
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    return keras


def build(keras, drawn, samples, classes, dropout=0):
    layers = keras.layers
    common = {"activation": drawn["activation"], "kernel_initializer": drawn["initializer"]}
    stack = [keras.Input((samples,))]
    for number in range(1, (drawn.get("conv_layers") or 0) + 1):
        kernel, kind, size, stride = (
            drawn[f"{name}_{number}"]
            for name in ("kernel", "pool_type", "pool_size", "pool_stride")
        )
        pooling = layers.MaxPooling1D if kind == "max" else layers.AveragePooling1D
        stack += [layers.Reshape((samples, 1))] if number == 1 else []
        stack += [
            layers.Conv1D(drawn["filters"] * 2 ** (number - 1), kernel, padding="same", **common),
            pooling(size, stride, padding="same"),
        ]
    stack.append(layers.Flatten())
    for _ in range(drawn["dense_layers"]):
        stack += [
            layers.Dense(drawn["neurons"], **common),
            *[layers.Dropout(dropout)] * bool(dropout),
        ]
    stack.append(layers.Dense(classes, "softmax", kernel_initializer=drawn["initializer"]))
    model = keras.Sequential(stack)
    kind = keras.optimizers.Adam if drawn["optimizer"] == "adam" else keras.optimizers.RMSprop
    model.compile(
        kind(drawn["learning_rate"]), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    return model


def speed(drawn, classes, traces, labels, epochs):
    """The parameters, and the seconds of each epoch."""
    keras, ends = start_keras(), []
    traces, labels = np.load(traces), np.load(labels)
    model = build(keras, drawn, traces.shape[1], classes)
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))
    model.fit(traces, labels, drawn["batch_size"], epochs, verbose=0, callbacks=[clock])
    return {"params": model.count_params(), "seconds": np.diff(ends).tolist()}


def guessing_entropy(probabilities, hypotheses, attack_traces):
    """aisy-sca's, on one set. Its package imports a web server, so only the one file is loaded."""
    folder = Path(importlib.util.find_spec("aisy_sca").origin).parent
    with warnings.catch_warnings(action="ignore"):
        metrics = runpy.run_path(str(folder / "metrics/SCAMetrics.py"))["SCAMetrics"]
    last = SimpleNamespace(get_config=lambda: {"activation": "softmax"})
    model = SimpleNamespace(predict=lambda outputs: outputs, layers=[last])
    settings = {
        "key_rank_attack_traces": attack_traces,
        "key_rank_report_interval": 1,
        "key_rank_executions": 100,
        "good_key": 0,
    }
    with contextlib.redirect_stdout(io.StringIO()):
        return metrics(model, probabilities, settings, np.ascontiguousarray(hypotheses.T)).run()[0]


def ranking(log_probs, hypotheses, sets, attack_traces):
    parts = [np.split(np.load(each), sets) for each in (log_probs, hypotheses)]
    started = time.perf_counter()
    curves = [guessing_entropy(np.exp(a), b, attack_traces) for a, b in zip(*parts, strict=True)]
    return {"seconds": time.perf_counter() - started, "ge": np.mean(curves, axis=0).tolist()}


def study(data, rows, claims):
    """Trains and attacks each row that no other process has claimed."""
    keras, arrays = start_keras(), dict(np.load(data))
    for number, row in enumerate(rows):
        try:
            Path(claims, str(number)).touch(exist_ok=False)
        except FileExistsError:
            continue
        size, sets = row["profiling_size"], row["attack_sets"]
        profiling = arrays["profiling"][:size].astype(np.float32)
        mean, deviation = profiling.mean(axis=0), profiling.std(axis=0)
        profiling, attack = (profiling - mean) / deviation, (arrays["attack"] - mean) / deviation
        labels, hypotheses = arrays["labels"][:size], arrays["hypotheses"]
        watched = min(len(attack) // sets, 2 * row["attack_traces"])
        model = build(keras, row, attack.shape[1], row["classes"], row["strength"] or 0)
        validation = attack[:watched], hypotheses[:watched, 0]
        model.fit(
            profiling, labels, row["batch_size"], row["epochs"], 0, validation_data=validation
        )
        model.evaluate(profiling, labels, row["batch_size"], verbose=0)
        outputs = model.predict(attack, row["batch_size"], verbose=0)
        for own, guessed in zip(np.split(outputs, sets), np.split(hypotheses, sets), strict=True):
            guessing_entropy(own, guessed, row["attack_traces"])
        keras.backend.clear_session()
    return {}


if __name__ == "__main__":
    task = json.load(sys.stdin)
    run = {"speed": speed, "ranking": ranking, "study": study}[task.pop("task")]
    print(json.dumps(run(**task)))
