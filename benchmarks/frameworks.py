"""One small job in Lightning, fastai and cifarlab. Install the first two with `pip install lightning fastai`.

Each trains the same module from the same arrays, with AdamW, a one-cycle schedule, mirroring and shifts. Each
validates every epoch, and writes its history and best weights. Each has a new process with cifarlab's allocator
settings, and they take turns.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BATCH, LR, DECAY, SHIFT, MEAN, STD = 128, 3e-3, 0.01, 4, [0.49, 0.48, 0.45], [0.25, 0.24, 0.26]


def network(width):
    from torch import nn

    layers = []
    for inputs, outputs in ((3, width), (width, 2 * width), (2 * width, 4 * width)):
        layers += [
            nn.Conv2d(inputs, outputs, 3, padding=1),
            nn.BatchNorm2d(outputs),
            nn.ReLU(),
            nn.MaxPool2d(2),
        ]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * width, 10))


def with_lightning(half, workers):
    import lightning
    import torch
    from lightning.pytorch.callbacks import ModelCheckpoint
    from lightning.pytorch.loggers import CSVLogger
    from torch.utils.data import DataLoader
    from torchvision.transforms import v2

    class Images(torch.utils.data.Dataset):
        def __init__(self, images, labels, *augmentations):
            self.images, self.labels = torch.from_numpy(images).permute(0, 3, 1, 2), labels
            self.transform = v2.Compose(
                [*augmentations, v2.ToDtype(torch.float32, True), v2.Normalize(MEAN, STD)]
            )

        def __len__(self):
            return len(self.labels)

        def __getitem__(self, index):
            return self.transform(self.images[index]), self.labels[index]

    class Classifier(lightning.LightningModule):
        def __init__(self, model):
            super().__init__()
            self.model = model.to(memory_format=torch.channels_last)

        def forward(self, images):
            return self.model(images.contiguous(memory_format=torch.channels_last))

        def training_step(self, batch):
            loss = torch.nn.functional.cross_entropy(self(batch[0]), batch[1])
            self.log("loss", loss, on_step=False, on_epoch=True)
            return loss

        def validation_step(self, batch):
            self.log("accuracy", (self(batch[0]).argmax(1) == batch[1]).float().mean())

        def configure_optimizers(self):
            optimizer = torch.optim.AdamW(self.parameters(), LR, weight_decay=DECAY, fused=True)
            steps = self.trainer.estimated_stepping_batches
            schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LR, steps)
            return [optimizer], [{"scheduler": schedule, "interval": "step"}]

    def job(model, train, val, epochs):
        shifted = Images(*train, v2.RandomCrop(32, SHIFT, padding_mode="reflect"), v2.RandomHorizontalFlip())
        loading = {"batch_size": BATCH, "num_workers": workers, "persistent_workers": workers > 0}
        best = ModelCheckpoint(monitor="accuracy", mode="max")
        trainer = lightning.Trainer(
            max_epochs=epochs,
            precision="bf16-mixed" if half else "32-true",
            logger=CSVLogger("."),
            callbacks=[best],
            devices=1,
            num_sanity_val_steps=0,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        trainer.fit(
            Classifier(model),
            DataLoader(shifted, shuffle=True, **loading),
            DataLoader(Images(*val), **loading),
        )
        return best.best_model_score.item()

    return job


def with_fastai(half, workers):
    import torch
    from fastai.callback.channelslast import ChannelsLast
    from fastai.vision import all as fast

    class ShiftAndFlip(fast.RandTransform):
        """One shift and flip for a whole batch, which is cheaper than fastai's own transforms, as they interpolate."""

        order = 20

        def encodes(self, images: fast.TensorImage):
            top, left = torch.randint(2 * SHIFT + 1, (2,)).tolist()
            padded = torch.nn.functional.pad(images, (SHIFT,) * 4, "reflect")
            shifted = padded[:, :, top : top + 32, left : left + 32]
            return shifted.flip(3) if torch.rand(()) < 0.5 else shifted

    class Bfloat16(fast.MixedPrecision):
        """`to_bf16` acts on CUDA alone."""

        def before_fit(self):
            super().before_fit()
            self.autocast = torch.autocast(fast.default_device().type, torch.bfloat16)

    def job(model, train, val, epochs):
        def pairs(images, labels):
            pictures = torch.from_numpy(images).permute(0, 3, 1, 2)
            return list(zip(map(fast.TensorImage, pictures), map(fast.TensorCategory, labels), strict=True))

        steps = [fast.IntToFloatTensor(), ShiftAndFlip(), fast.Normalize.from_stats(MEAN, STD)]
        loaders = fast.DataLoaders.from_dsets(
            pairs(*train),
            pairs(*val),
            bs=BATCH,
            after_batch=steps,
            num_workers=workers,
            device=fast.default_device(),
        )
        best = fast.SaveModelCallback("accuracy")
        callbacks = [ChannelsLast(), fast.CSVLogger(), best, *[Bfloat16("bf16")] * half]
        learner = fast.Learner(
            loaders, model, fast.CrossEntropyLossFlat(), metrics=fast.accuracy, cbs=callbacks
        )
        with learner.no_bar():
            learner.fit_one_cycle(epochs, LR, wd=DECAY)
        return best.best

    return job


def with_cifarlab(half, workers):
    import cifarlab as cl

    train_run = cl.train  # The name loads torch, and imports are no part of the job.

    def job(model, train, val, epochs):
        data = cl.load_data("arrays.npz")
        settings = {
            "batch_size": BATCH,
            "lr": LR,
            "weight_decay": DECAY,
            "schedule": "one-cycle",
            "crop": SHIFT,
        }
        return train_run(data, model=model, epochs=epochs, flip=True, progress=False, **settings).val_accuracy

    return job


CONTESTANTS = {
    "Lightning": (with_lightning, 0),
    "Lightning, 2 workers": (with_lightning, 2),
    "fastai": (with_fastai, 0),
    "fastai, 2 workers": (with_fastai, 2),
    "cifarlab": (with_cifarlab, 0),
}


def compete(name, half, epochs, width):
    import numpy as np

    from cifarlab.accelerate.allocator import reuse_freed_memory

    reuse_freed_memory(True)
    make, workers = CONTESTANTS[name]
    job, started = make(half, workers), time.perf_counter()
    with np.load("arrays.npz") as arrays:
        accuracy = job(
            network(width), *((arrays[f"x_{part}"], arrays[f"y_{part}"]) for part in ("train", "val")), epochs
        )
    Path("result.json").write_text(json.dumps([float(accuracy), time.perf_counter() - started]))


def main():
    import numpy as np

    import cifarlab as cl
    from cifarlab.training.hardware import Hardware

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="a folder with CIFAR-10's four npy files")
    parser.add_argument("--images", type=int, default=10_000, help="of which a tenth validate")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument(
        "--width", type=int, default=8, help="of the first of three stages; the others double it"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=CONTESTANTS, default=list(CONTESTANTS))
    options = parser.parse_args()
    arrays, half = {}, Hardware.choose().precision == "bfloat16"
    for part, split in zip(
        ("train", "val"), cl.load_data(options.data).partition(0.1, options.images), strict=True
    ):
        arrays |= {f"x_{part}": split.take(slice(None)), f"y_{part}": split.labels}
    # Without a test split, cifarlab would hold some training images out.
    arrays |= {"x_test": arrays["x_val"][:10, ::-1], "y_test": arrays["y_val"][:10]}

    results = {name: [] for name in options.only}
    for name in options.only * options.rounds:
        with tempfile.TemporaryDirectory() as folder:
            np.savez(Path(folder, "arrays.npz"), **arrays)
            code = f"import runpy; runpy.run_path({str(Path(__file__).resolve())!r})['compete']"
            started = time.perf_counter()
            call = [sys.executable, "-c", f"{code}({name!r}, {half}, {options.epochs}, {options.width})"]
            if (ended := subprocess.run(call, cwd=folder, capture_output=True, text=True)).returncode:
                sys.exit(ended.stderr)
            whole = time.perf_counter() - started
            results[name].append([*json.loads(Path(folder, "result.json").read_text()), whole])
    print(f"{'Medians':22}{'validation':>11}{'job, s':>9}{'process, s':>12}")
    for name, rounds in results.items():
        accuracy, job, whole = map(statistics.median, zip(*rounds, strict=True))
        print(f"{name:22}{accuracy:11.1%}{job:9.1f}{whole:12.1f}")


if __name__ == "__main__":
    main()
