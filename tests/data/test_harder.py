"""Label noise, long tails and corruptions, as data."""

import colorsys
import io
import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import functional

import cifarlab as cl
from cifarlab.data.harder.steps import STRENGTHS
from cifarlab.data.load import reopen
from cifarlab.data.relatives import with_relatives
from cifarlab.data.split import Split


@pytest.fixture(scope="module")
def like_cifar():
    """5,000 tiny images of each of ten classes, and a test split."""
    images = np.random.default_rng(0).integers(256, size=(50_100, 2, 2, 3), dtype=np.uint8)
    labels = np.arange(len(images)) % 10
    return cl.load_data(images[100:], labels[100:], images[:100], labels[:100], groups=False, flip=False)


def with_test(images):
    labels = np.arange(len(images)) % 2
    train = np.random.default_rng(1).integers(256, size=images.shape, dtype=np.uint8)
    return cl.load_data(train, labels, images, labels, layout="nhwc")


def noise_images(*shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


@pytest.mark.parametrize(("ratio", "images"), [(100, 12_406), (50, 13_996), (10, 20_431)])
def test_long_tails_have_the_published_sizes(like_cifar, ratio, images):
    tail = like_cifar.long_tailed(ratio)
    counts = np.bincount(tail.train.labels)
    assert (len(tail.train), counts[0], counts[-1]) == (images, 5000, 5000 // ratio)
    assert tail.test is like_cifar.test
    assert np.array_equal(tail.train.images, like_cifar.train.images[tail.train.ids])


@pytest.mark.parametrize("share", [0.2, 0.5, 1])
def test_the_share_of_noise_is_the_share_changed(like_cifar, share):
    true = like_cifar.train.labels
    symmetric, pairwise = (like_cifar.with_noise(share, kind) for kind in ("symmetric", "pairwise"))
    leaps = np.bincount((symmetric.train.labels - true) % 10)
    assert leaps[1:].sum() == 50_000 * share
    assert leaps[1:] == pytest.approx(50_000 * share / 9, rel=0.1)
    assert np.bincount((pairwise.train.labels - true) % 10).tolist() == [50_000 * (1 - share), 50_000 * share]
    assert np.array_equal(symmetric.train.true_labels, true)
    assert symmetric.test is like_cifar.test


def test_a_swapped_pair_flips_once(like_cifar):
    noisy = like_cifar.with_noise(0.4, "pairwise", pairs={3: 5, "5": 3, 9: np.int64(1)}).train
    changed = noisy.labels != noisy.true_labels
    assert changed.sum() == 6000
    assert set(zip(noisy.true_labels[changed], noisy.labels[changed], strict=True)) == {
        (3, 5),
        (5, 3),
        (9, 1),
    }


def test_each_is_seeded_and_has_its_own_identity(digits):
    def made(seed):
        noisy = [digits.with_noise(0.2, kind, seed=seed) for kind in ("symmetric", "pairwise")]
        return [*noisy, digits.long_tailed(10, seed=seed), digits.corrupted("shot_noise", seed=seed)]

    prints = [data.fingerprint for data in (digits, *made(0), *made(1))]
    assert len(set(prints)) == 9
    assert [data.fingerprint for data in made(1)] == prints[5:]
    same, again, other = (made(seed)[3].test.images for seed in (0, 0, 1))
    assert np.array_equal(same, again)
    assert not np.array_equal(same, other)


def test_steps_chain_and_load_again(digits):
    data = (
        digits.with_noise(0.3).long_tailed(10).with_noise(0.1, "pairwise").corrupted("jpeg").corrupted("blur")
    )
    assert np.array_equal(data.train.true_labels, digits.long_tailed(10).train.labels)
    assert data.name == "digits-noise0.3-tail10-pairs0.1-jpeg3-blur3"
    for again in (reopen(data.source), pickle.loads(pickle.dumps(data))):
        assert (again.name, again.fingerprint) == (data.name, data.fingerprint)
        assert np.array_equal(again.test.images, data.test.images)
    assert "not balanced unless" in str(data)


def test_the_order_of_rows_plays_no_part():
    images, labels = noise_images(200, 4, 4, 3), np.arange(200) % 4
    forth, back = (
        cl.load_data(images[::step], labels[::step], harder="long_tailed(4)+with_noise(0.3)")
        for step in (1, -1)
    )
    assert np.array_equal(forth.train.hashes, back.train.hashes[::-1])
    assert np.array_equal(forth.train.labels, back.train.labels[::-1])


def test_workers_get_no_clean_test_image(digits):
    portable = digits.corrupted("blur").without_test_images()
    assert len(portable.train._pixels) == len(digits.train)


@pytest.mark.parametrize("severity", [1, 3, 5])
def test_noise_has_the_strength_of_cifar_10_c(severity):
    images = np.full((8, 32, 32, 3), 128, np.uint8)
    images[:, 0, 0, 0] += np.arange(8, dtype=np.uint8)
    gaussian, shot, impulse = (
        with_test(images).corrupted(kind, severity).test.images / 255
        for kind in ("gaussian_noise", "shot_noise", "impulse_noise")
    )
    deviation, photons, share = {1: (0.04, 500, 0.01), 3: (0.08, 100, 0.03), 5: (0.1, 50, 0.07)}[severity]
    assert gaussian.std() == pytest.approx(deviation, rel=0.03)
    assert abs(np.corrcoef(gaussian[0].ravel(), gaussian[1].ravel())[0, 1]) < 0.1
    assert shot.std() == pytest.approx((0.5 / photons) ** 0.5, rel=0.03)
    assert [(impulse == end).mean() for end in (0, 1)] == pytest.approx([share / 2] * 2, rel=0.25)


def test_the_other_corruptions_match_their_oracles():
    images = noise_images(4, 20, 20, 3)
    data, image = with_test(images), images[0]
    got = {kind: data.corrupted(kind, 5).test.images[0].astype(float) for kind in STRENGTHS}
    blurred = functional.gaussian_blur(torch.tensor(image).permute(2, 0, 1), 9, 1.0).permute(1, 2, 0).numpy()
    assert np.abs(got["blur"] - blurred)[4:-4, 4:-4].max() <= 1
    assert got["contrast"].std((0, 1)) == pytest.approx(0.15 * image.std((0, 1)), rel=0.01)
    hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in image.reshape(-1, 3) / 255]
    brighter = np.array([colorsys.hsv_to_rgb(h, s, min(1, v + 0.3)) for h, s, v in hsv])
    assert np.abs(got["brightness"].reshape(-1, 3) - 255 * brighter).max() < 0.51
    Image.fromarray(image).save(file := io.BytesIO(), "jpeg", quality=40)
    assert np.array_equal(got["jpeg"], Image.open(file))
    assert len(np.unique(got["pixelate"].reshape(-1, 3), axis=0)) == 13 * 13


@pytest.mark.parametrize("kind", STRENGTHS)
def test_every_corruption_grows_with_severity_on_grey_oblongs(kind):
    data = with_test(images := noise_images(6, 24, 40, 1) // 2)
    harder = [data.corrupted(kind, severity) for severity in range(1, 6)]
    gaps = [np.abs(each.test.images.astype(int) - images).mean() for each in harder]
    assert gaps[0] > 0
    assert (np.diff(gaps) > 0).all()
    assert harder[0].train is data.train


def test_none_is_no_step(digits):
    """A grid's table shows it so, and a flag has no other word for it."""
    plain = cl.load_data("digits", harder="none")
    assert (plain.name, plain.fingerprint) == (digits.name, digits.fingerprint) and not plain.source.get(
        "harder"
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: data.with_noise(20), "share is 20"),
        (lambda data: data.with_noise(0.2, "pairwize"), "Did you mean 'pairwise'"),
        (lambda data: data.with_noise(0.2, "asymmetric"), "kind='pairwise'"),
        (lambda data: data.with_noise(0.2, pairs={1: 7}), "kind='pairwise'"),
        (lambda data: data.with_noise(0.2, "pairwise", pairs={1: 17}), "17, which is no class"),
        (lambda data: data.with_noise(0.2, "pairwise", pairs={1: 1}), "changes no label"),
        (lambda data: data.long_tailed(0.01), "ratio is 0.01"),
        (lambda data: data.long_tailed(1000), "last class empty"),
        (lambda data: data.corrupted("blurr"), "Did you mean 'blur'"),
        (lambda data: data.corrupted("fog"), "published CIFAR-10-C"),
        (lambda data: data.corrupted("blur", 6), "severity is 6"),
        (lambda data: cl.load_data(data, harder="long_taled(3)"), "Did you mean 'long_tailed'"),
        (lambda _: cl.load_data("regression").with_noise(0.1), "needs classes"),
        (lambda _: cl.load_data("modulo").corrupted("blur"), "rows of numbers"),
    ],
)
def test_bad_steps_are_refused(digits, call, message):
    with pytest.raises(cl.CifarlabError, match=message):
        call(digits)


@pytest.mark.parametrize("are_versions", [True, False])
def test_the_versions_in_a_whole_corruption_file_are_one_group(digits, are_versions):
    by_class = np.stack([rows[:50] for rows in digits.train.rows_by_class()], axis=1).ravel()
    rows = np.tile(by_class[:100], 5) if are_versions else by_class
    noise = np.random.default_rng(0).normal(0, 25, (500, 8, 8, 1))
    images = (digits.train.images[rows] + noise).clip(0, 255).astype(np.uint8)
    groups = with_relatives(Split(images, digits.train.labels[rows]))[0].groups
    assert (groups[100:] == groups[:-100]).all() == are_versions
    assert len(np.unique(groups)) == pytest.approx(100 if are_versions else 500, abs=3)
