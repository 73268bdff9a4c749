"""A network of your own, for masked traces: it multiplies two learnt features, one per share.

python run_study.py --space examples/gated.toml --network examples/gated_network.py:build
"""

from torch import Tensor, nn


class Gated(nn.Module):
    def __init__(self, samples: int, classes: int, products: int, width: int) -> None:
        super().__init__()
        self.features = nn.Linear(samples, 2 * products)
        self.head = nn.Sequential(nn.Linear(products, width), nn.ELU(), nn.Linear(width, classes))

    def forward(self, traces: Tensor) -> Tensor:
        first, second = self.features(traces).chunk(2, dim=1)
        return self.head(first * second)


def build(samples: int, classes: int, products: int, width: int) -> nn.Module:
    """The last arguments are the keys under [custom] in the space file."""
    return Gated(samples, classes, products, width)
