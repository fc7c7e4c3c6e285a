"""Pictures to test with, and writers of each form, made from the forms' public descriptions."""

import gzip
import io
import json
import pickle
import shutil
import struct
from pathlib import Path

import numpy as np
from PIL import Image


def pictures(count=60, size=(32, 32), seed=0, classes=3):
    """Smooth colour images whose class is the strongest channel, and their labels."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % classes
    coarse = rng.integers(0, 130, (count, 4, 4, 3))
    coarse[np.arange(count), :, :, labels % 3] += 125
    images = [
        Image.fromarray(grid.astype(np.uint8)).resize(size[::-1], Image.Resampling.BILINEAR)
        for grid in coarse
    ]
    return np.stack(images), labels


def save(image, path, **options):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)
    return path


def png(image):
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "PNG")
    return buffer.getvalue()


def planes(images):
    return images.transpose(0, 3, 1, 2).reshape(len(images), -1)


def write_npy(folder, splits):
    folder.mkdir(parents=True, exist_ok=True)
    for split, (images, labels) in splits.items():
        np.save(folder / f"x_{split}.npy", images)
        np.save(folder / f"y_{split}.npy", labels[:, None])
    return folder


def write_class_folders(folder, images, labels, first=0, ending="png"):
    for row, (image, label) in enumerate(zip(images, labels, strict=True), first):
        save(image, Path(folder) / str(label) / f"{row}.{ending}")
    return Path(folder)


def write_split_folders(folder, splits):
    for split, pair in splits.items():
        write_class_folders(folder / split, *pair)
    return folder


def write_label_tables(folder, splits):
    for split, (images, labels) in splits.items():
        for row, image in enumerate(images):
            save(image, folder / split / f"{row}.png")
        lines = [f"{row},{label}" for row, label in enumerate(labels)]
        (folder / f"{split}.csv").write_text("\n".join(["id,label", *lines]))
    return folder


def write_pixel_tables(folder, splits):
    folder.mkdir(parents=True, exist_ok=True)
    for split, (images, labels) in splits.items():
        rows = planes(images)
        header = ",".join(["label", *(f"pixel{n}" for n in range(rows.shape[1]))])
        np.savetxt(folder / f"{split}.csv", np.c_[labels, rows], "%d", ",", header=header, comments="")
    return folder


def write_cifar_python(folder, splits, names=None, protocol=2):
    folder = folder / "cifar-10-batches-py"
    folder.mkdir(parents=True)
    for name, images, labels in _batches(splits):
        batch = {b"batch_label": b"a batch", b"data": planes(images), b"labels": labels.tolist()}
        (folder / name).write_bytes(pickle.dumps(batch, protocol))
    if names:
        (folder / "batches.meta").write_bytes(pickle.dumps({b"label_names": [n.encode() for n in names]}, 2))
    return folder.parent


def write_cifar_binary(folder, splits):
    folder = folder / "cifar-10-batches-bin"
    folder.mkdir(parents=True)
    for name, images, labels in _batches(splits):
        np.c_[labels, planes(images)].astype(np.uint8).tofile(folder / f"{name}.bin")
    return folder.parent


def _batches(splits):
    images, labels = splits["train"]
    for number, rows in enumerate(np.array_split(np.arange(len(images)), 5), 1):
        yield f"data_batch_{number}", images[rows], labels[rows]
    yield "test_batch", *splits["test"]


def write_idx(folder, splits):
    folder.mkdir(parents=True, exist_ok=True)
    for split, pair in splits.items():
        for kind, array in zip(("images", "labels"), pair, strict=True):
            header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
            name = f"{'t10k' if split == 'test' else split}-{kind}-idx{array.ndim}-ubyte.gz"
            (folder / name).write_bytes(gzip.compress(header + array.astype(np.uint8).tobytes(), 1))
    return folder


def write_parquet(folder, splits, names=None, image="img", label="label", **others):
    import pyarrow as pa
    import pyarrow.parquet as pq

    folder.mkdir(parents=True, exist_ok=True)
    for split, (images, labels) in splits.items():
        columns = {image: [{"bytes": png(picture), "path": None} for picture in images], label: labels}
        table = pa.table(columns | {name: [value] * len(labels) for name, value in others.items()})
        if names:
            features = {image: {"_type": "Image"}, label: {"names": names, "_type": "ClassLabel"}}
            table = table.replace_schema_metadata(
                {"huggingface": json.dumps({"info": {"features": features}})}
            )
        pq.write_table(table, folder / f"{split}-00000-of-00001.parquet")
    return folder


def packed(write, kind):
    return lambda folder, splits: shutil.make_archive(str(folder), kind, write(folder, splits))


def npz(*keys):
    def write(folder, splits):
        np.savez_compressed(folder, **dict(zip(keys, (*splits["train"], *splits["test"]), strict=True)))
        return f"{folder}.npz"

    return write


def wrapped_folders(folder, splits):
    write_split_folders(folder / "my photos", splits)
    save(splits["test"][0][0], folder / "__MACOSX" / "my photos" / "0.png")
    return folder


FORMS = {
    "npy": write_npy,
    "keras npz": npz("x_train", "y_train", "x_test", "y_test"),
    "medmnist npz": npz("train_images", "train_labels", "test_images", "test_labels"),
    "camel npz": npz("trainX", "trainY", "testX", "testY"),
    "cifar python": write_cifar_python,
    "cifar python, saved again today": lambda folder, splits: write_cifar_python(folder, splits, protocol=5),
    "cifar python tar": packed(write_cifar_python, "gztar"),
    "cifar binary": write_cifar_binary,
    "cifar binary tar": packed(write_cifar_binary, "gztar"),
    "idx": write_idx,
    "class folders": write_split_folders,
    "class folders zip": packed(wrapped_folders, "zip"),
    "labels csv": write_label_tables,
    "labels csv zip": packed(write_label_tables, "zip"),
    "pixel csv": write_pixel_tables,
    "parquet": write_parquet,
    "parquet repository": lambda folder, splits: write_parquet(folder / "plain_text", splits).parent,
}
