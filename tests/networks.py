"""Healthy and sick PyTorch networks for 8 by 8 digits."""

import torch
from sklearn.datasets import load_digits
from torch import nn

_pixels, _labels = load_digits(return_X_y=True)
PIXELS, LABELS = torch.tensor(_pixels / 16, dtype=torch.float32), torch.tensor(_labels)
X, Y = PIXELS[:64], LABELS[:64]
TOKENS = (X[:, 20:36] * 16).long()


def mlp(depth=2, activation=nn.ReLU, std=None, outputs=10, bias=True):
    hidden = [part for _ in range(depth) for part in (nn.Linear(64, 64, bias), activation())]
    model = nn.Sequential(*hidden, nn.Linear(64, outputs, bias))
    for layer in model[::2] if std else []:
        nn.init.normal_(layer.weight, std=std)
    return model


class Wired(nn.Module):
    def __init__(self, run, **parts):
        super().__init__()
        self.run = run
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.run(self, x)


def zeroed(layer):
    for weight in layer.parameters():
        nn.init.zeros_(weight)
    return layer


def residual(*parts, scale=1.0):
    return Wired(lambda m, x: x + scale * m.branch(x), branch=nn.Sequential(*parts))


def resnet():
    def half():
        return nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8)

    blocks = [(residual(*half(), nn.ReLU(True), *half()), nn.ReLU()) for _ in range(16)]
    stem = nn.Unflatten(1, (1, 8, 8)), nn.Conv2d(1, 8, 3, padding=1)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 10)
    return nn.Sequential(*stem, *sum(blocks, ()), *head)


def transformer():
    block = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
    return Wired(
        lambda m, x: m.head(m.body(m.embed(x) + m.position).mean(1)),
        head=nn.Linear(32, 10),
        body=nn.TransformerEncoder(block, 6),
        embed=nn.Embedding(17, 32),
        position=nn.Parameter(torch.zeros(16, 32)),
    )


def lstm(sparse=False):
    return Wired(
        lambda m, x: m.head(m.lstm(m.embed(x))[0][:, -1]),
        embed=nn.Embedding(5000, 16, sparse=sparse),
        lstm=nn.LSTM(16, 32, 3, batch_first=True),
        head=nn.Linear(32, 10),
    )


def adapted():
    adapter = residual(nn.Linear(64, 8), nn.Sigmoid(), zeroed(nn.Linear(8, 64)))
    return nn.Sequential(nn.Linear(64, 64).requires_grad_(False), adapter, nn.Linear(64, 10))
