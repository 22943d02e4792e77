"""Encoders as users write them."""

import torch
from torch import nn


class Pictures(nn.Module):
    def __init__(self, space, channels=4):
        super().__init__()
        convolution = nn.Conv2d(space.shape[2], channels, 3, 2)
        self.layers = nn.Sequential(convolution, nn.BatchNorm2d(channels), nn.ReLU(), nn.Flatten())

    def forward(self, pictures):
        pictures /= 255
        return self.layers(pictures.permute(0, 3, 1, 2))


class Attention(nn.Module):
    """Reads a picture's rows as tokens."""

    def __init__(self, space):
        super().__init__()
        self.embed = nn.LazyLinear(8)
        self.block = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.1, batch_first=True)

    def forward(self, pictures):
        return self.block(self.embed(pictures.flatten(2) / 255)).mean(1)


class Nested(nn.Module):
    def __init__(self, space):
        super().__init__()
        self.embed = nn.Embedding(3, 2)

    def forward(self, observation):
        number, choices = observation["inner"]
        assert observation["noise"].shape[1:] == (12, 12, 3) and number.shape[1:] == (1,)
        return torch.cat([number, self.embed(choices.long()).flatten(1)], 1)


class Flat(nn.Flatten):
    def __init__(self, space):
        super().__init__()


class Unflattened(nn.Identity):
    pass
