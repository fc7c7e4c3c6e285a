"""Keller Jordan's airbench94 recipe with Muon, written from its description in plain eager PyTorch.

It shares no code with cifarlab, and runs on a CPU, which should have bfloat16 instructions, with channels-last memory.
"""

import torch
from torch import nn
from torch.nn import functional

EPOCHS, BATCH, BIAS_EPOCHS = 8, 2000, 3


def layer(inputs, outputs, pool):
    convolution, norm = (
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
        nn.BatchNorm2d(outputs, 1e-12, 0.4),
    )
    nn.init.dirac_(convolution.weight.data[:inputs])
    norm.weight.requires_grad = False
    return [convolution, *[nn.MaxPool2d(2)] * pool, norm, nn.GELU()]


def network(sample):
    whiten = nn.Conv2d(3, 24, 2)
    patches = functional.unfold(sample, 2).transpose(1, 2).flatten(0, 1)
    values, vectors = torch.linalg.eigh(patches.T @ patches / len(patches))
    filters = (vectors / (values + 5e-4).sqrt()).T.reshape(12, 3, 2, 2)
    whiten.weight = nn.Parameter(torch.cat([filters, -filters]), requires_grad=False)
    nn.init.zeros_(whiten.bias)
    layers = [whiten, nn.GELU()]
    for inputs, width in ((24, 64), (64, 256), (256, 256)):
        layers += layer(inputs, width, True) + layer(width, width, False)
    head = nn.Linear(256, 10, bias=False)
    head.weight.data /= head.weight.data.std()
    return nn.Sequential(*layers, nn.MaxPool2d(3), nn.Flatten(), head).to(memory_format=torch.channels_last)


def scores(model, images):
    with torch.autocast(images.device.type, torch.bfloat16):
        return model(images.contiguous(memory_format=torch.channels_last)).float() / 256


@torch.no_grad()
def muon_step(weight, velocity, lr):
    update = (weight.grad + 0.6 * velocity.mul_(0.6).add_(weight.grad)).flatten(1).bfloat16()
    update /= update.norm() + 1e-7
    for _ in range(3):
        gram = update @ update.T
        update = 3.4445 * update + (2.0315 * gram @ gram - 4.7750 * gram) @ update
    weight.mul_(len(weight) ** 0.5 / weight.norm()).sub_(update.view(weight.shape), alpha=lr)


def shifted(padded):
    offsets, result = torch.randint(5, (len(padded), 2)), torch.empty_like(padded[:, :, :32, :32])
    for down in range(5):
        for across in range(5):
            chosen = (offsets == torch.tensor([down, across])).all(1)
            result[chosen] = padded[chosen, :, down : down + 32, across : across + 32]
    return result


def train_and_test(data, epochs=EPOCHS):
    """Test accuracy with test-time augmentation, after training on all the training images."""
    x, test_x = (
        torch.from_numpy(split.images.copy()).permute(0, 3, 1, 2) / 255 for split in (data.train, data.test)
    )
    y, test_y = (torch.tensor(split.labels) for split in (data.train, data.test))
    std, mean = torch.std_mean(x[:5000], (0, 2, 3), keepdim=True)
    x, test_x = (x - mean) / std, (test_x - mean) / std
    model = network(x[:5000])
    filters = [weight for weight in model.parameters() if weight.ndim == 4 and weight.requires_grad]
    velocities = [torch.zeros_like(weight) for weight in filters]
    biases = [part.bias for part in model if isinstance(part, nn.BatchNorm2d)]
    rates = (0.053, 0.053, 0.67)
    members = ([model[0].bias], biases, [model[-1].weight])
    groups = [
        {"params": p, "lr": lr, "weight_decay": 0.004 / lr} for p, lr in zip(members, rates, strict=True)
    ]
    sgd = torch.optim.SGD(groups, momentum=0.85, nesterov=True)
    padded = functional.pad(torch.where(torch.rand(len(x), 1, 1, 1) < 0.5, x, x.flip(3)), (2,) * 4, "reflect")
    per_epoch, step = len(x) // BATCH, 0
    for epoch in range(epochs):
        model[0].bias.requires_grad = epoch < BIAS_EPOCHS
        images = shifted(padded.flip(3) if epoch % 2 else padded)
        for batch in torch.randperm(len(x)).split(BATCH)[:per_epoch]:
            functional.cross_entropy(
                scores(model, images[batch]), y[batch], label_smoothing=0.2, reduction="sum"
            ).backward()
            left = 1 - step / (epochs * per_epoch)
            lefts = (max(0, 1 - step / (BIAS_EPOCHS * per_epoch)), left, left)
            for group, rate, share in zip(sgd.param_groups, rates, lefts, strict=True):
                group["lr"] = rate * share
            sgd.step()
            for weight, velocity in zip(filters, velocities, strict=True):
                muon_step(weight, velocity, 0.24 * left)
            model.zero_grad()
            step += 1
    model.eval()
    right = 0
    with torch.no_grad():
        for images, labels in zip(test_x.split(BATCH), test_y.split(BATCH), strict=True):
            wide = functional.pad(images, (1,) * 4, "reflect")
            views = ((images, 2), (wide[:, :, :32, :32], 1), (wide[:, :, 2:, 2:], 1))
            total = sum(
                weight * (scores(model, view) + scores(model, view.flip(3))) for view, weight in views
            )
            right += (total.argmax(1) == labels).sum().item()
    return right / len(test_y)
