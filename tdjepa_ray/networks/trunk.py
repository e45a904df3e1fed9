"""The convolutional network that reads stacked frames, and the random shift that it is trained with."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from tdjepa_ray.errors import UserError
from tdjepa_ray.networks.layers import Affine, Layer, Norm, aligned, fill_orthogonal

_KERNEL = 3


class Convolution(Layer):
    """3×3 without padding, then ReLU. Unlike a state, a frame loses nothing in bf16, so even the first is `hidden`."""

    hidden = True

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.weight = nn.Parameter(torch.zeros(outputs, _KERNEL, _KERNEL, inputs))  # channels last, as the frames are
        self.bias = nn.Parameter(torch.zeros(outputs))

    def initialise(self) -> None:
        fill_orthogonal(self.weight.flatten(1), math.sqrt(2))

    def forward(self, x: Tensor) -> Tensor:
        """[B, height, width, channels], in and out."""
        x, weight = (aligned(each.to(self.product_dtype), -1).permute(0, 3, 1, 2) for each in (x, self.weight))
        return functional.conv2d(x, weight, self.bias.to(self.product_dtype), self.stride).relu_().permute(0, 2, 3, 1)


class Trunk(nn.Module):
    """Convolutions, of which the first `halvings` have stride 2, then Lin(n), LN, tanh."""

    def __init__(self, shape: tuple[int, ...], channels: int, depth: int, halvings: int, outputs: int) -> None:
        """`shape` is a stack's: height, width, and three channels for each frame."""
        super().__init__()
        height, width, inputs = shape
        self.conv = nn.ModuleList()
        for k in range(depth):
            stride = 2 if k < halvings else 1
            self.conv.append(Convolution(channels if k else inputs, channels, stride))
            height, width = (height - _KERNEL) // stride + 1, (width - _KERNEL) // stride + 1
            if min(height, width) < 1:
                raise UserError(
                    f"Frames of {shape[0]}×{shape[1]} are too small for trunk_depth={depth} with "
                    f"trunk_halvings={halvings}. Lower those settings, or use larger frames."
                )
        self.linear = Affine(height * width * channels, outputs, ensemble=False, hidden=True)
        self.norm = Norm(outputs, ensemble=False)

    def forward(self, frames: Tensor) -> Tensor:
        """[B, height, width, channels] uint8 to [B, n]."""
        # On a CPU, images pass through all layers in groups that fit its cache. An export would fix their number.
        grouped = frames.is_cpu and not torch.compiler.is_exporting()
        groups = frames.split(max(1, 2**16 // (frames.shape[1] * frames.shape[2]))) if grouped else [frames]
        flat = [self._convolve(group) for group in groups]
        return self.norm.squash(self.linear(torch.cat(flat) if len(flat) > 1 else flat[0]))

    def _convolve(self, frames: Tensor) -> Tensor:
        x = frames.float().mul_(1 / 255).sub_(0.5)
        for layer in self.conv:
            x = layer(x)
        return x.flatten(1)


def shift(frames: Tensor, offsets: Tensor) -> Tensor:
    """Move each of [..., height, width, channels] by its two `offsets`, repeating the border where it is uncovered."""
    height, width, channels = frames.shape[-3:]
    down, right = offsets.reshape(-1, 2, 1).unbind(1)
    rows = (torch.arange(height, device=frames.device) + down).clamp(0, height - 1)
    columns = (torch.arange(width, device=frames.device) + right).clamp(0, width - 1)
    rows = rows + height * torch.arange(len(rows), device=frames.device)[:, None]
    sources = width * rows[:, :, None] + columns[:, None, :]
    return frames.reshape(-1, channels).index_select(0, sources.flatten()).view(frames.shape)
