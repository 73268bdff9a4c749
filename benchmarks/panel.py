"""The fixed panel: models 0 and 1 of each ASCAD space under seed 0, on 1,400 samples.

Written out, since reading a space file takes packages that a bare GPU host lacks.
"""

SAMPLES = 1400


def _model(optimizer, rate, batch, layers, neurons, activation, initializer, filters=0, *blocks):
    drawn = {"network": "cnn" if blocks else "mlp", "optimizer": optimizer, "learning_rate": rate}
    drawn |= {"batch_size": batch, "dense_layers": layers, "neurons": neurons, "batch_norm": False}
    drawn |= {"activation": activation, "initializer": f"{initializer}_uniform"}
    if blocks:
        drawn |= {
            "conv_layers": len(blocks),
            "filters": filters,
            "conv_stride": 1,
            "padding": "same",
        }
    for layer, block in enumerate(blocks, start=1):
        names = ("kernel", "pool_type", "pool_size", "pool_stride")
        drawn |= {f"{name}_{layer}": value for name, value in zip(names, block, strict=True)}
    return drawn


# fmt: off
PANEL = {
    ("mlp_hw", 0): _model("rmsprop", 1e-5, 100, 7, 100, "elu", "he"),
    ("mlp_hw", 1): _model("rmsprop", 5e-4, 900, 4, 500, "relu", "random"),
    ("mlp_id", 0): _model("adam", 5e-4, 900, 6, 30, "relu", "he"),
    ("mlp_id", 1): _model("rmsprop", 1e-3, 300, 7, 900, "selu", "glorot"),
    ("cnn_hw", 0): _model("rmsprop", 1e-5, 600, 2, 200, "selu", "he", 8, (10, "max", 6, 10),
                          (8, "average", 2, 2), (10, "max", 6, 10), (5, "max", 6, 6)),
    ("cnn_hw", 1): _model("rmsprop", 1e-4, 100, 4, 20, "relu", "glorot", 12, (5, "average", 8, 4),
                          (9, "max", 2, 8), (8, "max", 8, 8)),
    ("cnn_id", 0): _model("rmsprop", 1e-3, 300, 1, 30, "relu", "random", 4, (8, "max", 6, 10),
                          (18, "average", 8, 6), (16, "max", 8, 4)),
    ("cnn_id", 1): _model("adam", 5e-3, 300, 4, 900, "selu", "glorot", 2, (16, "max", 10, 8)),
}
# fmt: on


def classes_of(space):
    return 256 if space.endswith("_id") else 9
