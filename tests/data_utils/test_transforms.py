import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance, ImageOps

from data_utils import DataError
from data_utils import transforms as T
from data_utils.transforms import policies


@st.composite
def batches(draw):
    shape = [draw(st.integers(*span)) for span in ((1, 4), (6, 12), (6, 12))]
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    return rng.integers(0, 256, (*shape, draw(st.sampled_from([1, 3]))), np.uint8)


def copies(count):
    image = np.random.default_rng(0).integers(1, 256, (8, 8, 3), np.uint8)
    return np.repeat(image[None], count, axis=0)


RANDOM = [
    T.RandomCrop(padding=2),
    T.RandomResizedCrop(7),
    T.RandomHorizontalFlip(),
    T.RandomBrightness(20),
    T.RandomContrast(0.5, 1.5),
    T.ColorJitter(0.3, 0.3),
    T.Cutout(3),
    T.Lambda(lambda image, rng: image + rng.random()),
]


def pillow_resized(image, height, width):
    planes = (Image.fromarray(plane.astype(np.float32)) for plane in image.transpose(2, 0, 1))
    return np.dstack([plane.resize((width, height), Image.BILINEAR) for plane in planes])


@pytest.mark.parametrize("transform", RANDOM, ids=lambda t: type(t).__name__)
def test_random_transform_is_seeded_per_image_and_preserves_input(transform):
    images = copies(16)
    result = transform(images, seed=1)
    assert (result == transform(images, seed=1)).all()
    assert (result != transform(images, seed=2)).any()
    assert (result != result[0]).any()
    assert (images == copies(16)).all()
    assert transform(images[0]).shape == result.shape[1:]
    assert transform(images[0, ..., 0]).shape == result.shape[1:3]
    assert (transform(Image.fromarray(images[0]), seed=3) == transform(images[0], seed=3)).all()
    planes = transform(images.transpose(0, 3, 1, 2), seed=1)
    np.testing.assert_allclose(planes.transpose(0, 2, 3, 1), result, atol=1e-3)


@given(batches(), st.integers(0, 3), st.sampled_from(["constant", "reflect", "edge", "symmetric"]))
def test_crop_is_window_of_padded_image(images, margin, mode):
    crops = T.RandomCrop((4, 5), margin, padding_mode=mode)(images, seed=0)
    padded = np.pad(images, [(0, 0), (margin, margin), (margin, margin), (0, 0)], mode)
    for image, crop in zip(padded, crops, strict=True):
        places = np.ndindex(image.shape[0] - 3, image.shape[1] - 4)
        assert any((image[y : y + 4, x : x + 5] == crop).all() for y, x in places)


def test_crop_covers_every_offset_and_uses_fill_value():
    crops = T.RandomCrop(padding=2, fill=(1, 2, 3))(copies(600), seed=0)
    assert len({crop.tobytes() for crop in crops}) == 25
    assert (crops[:, 0, 0] == (1, 2, 3)).all(axis=1).any()


@given(batches())
def test_horizontal_flip_reverses_columns(images):
    assert (T.RandomHorizontalFlip(1)(images) == images[:, :, ::-1]).all()
    assert (T.RandomHorizontalFlip(0)(images) == images).all()


@given(batches(), st.integers(1, 20), st.integers(1, 20))
def test_resize_matches_pillow(images, height, width):
    expected = [pillow_resized(image, height, width) for image in images]
    np.testing.assert_allclose(T.Resize((height, width))(images), expected, atol=0.501)


@given(batches())
def test_resized_crop_matches_pillow(images):
    transform = T.RandomResizedCrop(9)
    boxes = transform.boxes(*images.shape[:3], np.random.default_rng(4))
    for image, result, y, x, h, w in zip(images, transform(images, seed=4), *boxes, strict=True):
        expected = pillow_resized(image[y : y + h, x : x + w], 9, 9)
        np.testing.assert_allclose(result, expected, atol=0.501)


@given(batches(), st.floats(0, 2))
def test_contrast_and_standardisation_match_tensorflow(images, factor):
    floats = images.astype(np.float32)
    contrast = T.RandomContrast(factor, factor)(images)
    np.testing.assert_allclose(contrast, tf.image.adjust_contrast(floats, factor), atol=1e-3)
    for batch in (floats, floats * 0 + 7):
        expected = tf.image.per_image_standardization(batch)
        np.testing.assert_allclose(T.PerImageStandardization()(batch), expected, atol=1e-4)


def test_value_scales_and_channel_layouts_are_converted():
    images, mean, std = copies(2), (0.1, 0.2, 0.3), (1, 2, 4)
    expected = ((images / 255 - mean) / std).transpose(0, 3, 1, 2)
    normalize = T.Normalize(mean, std)
    for steps in ([T.ToTensor(), normalize], [T.Rescale(1 / 255), normalize, T.HWC2CHW()]):
        np.testing.assert_allclose(T.Compose(steps)(images), expected, atol=1e-6)
    assert (np.asarray(T.Compose([T.ToTensor(), T.ToPILImage()])(images[0])) == images[0]).all()
    assert (T.CenterCrop((4, 2))(images) == images[:, 2:6, 3:5]).all()


def test_cutout_masks_expected_area():
    inside, anywhere = (T.Cutout(4, inside=i)(copies(200), seed=0) for i in (True, False))
    assert set((inside == 0).all(axis=3).sum(axis=(1, 2))) == {16}
    assert set((anywhere == 0).all(axis=3).sum(axis=(1, 2))) == {4, 6, 8, 9, 12, 16}


@pytest.mark.parametrize("kind", [T.Mixup, T.CutMix])
def test_mixed_labels_match_pixel_fractions(kind):
    levels = np.arange(20) * 10
    images = np.broadcast_to(levels[:, None, None, None], (20, 8, 8, 3)).astype(np.uint8)
    mixed, labels = kind()(images, np.eye(20), seed=0)
    np.testing.assert_allclose(mixed.mean(axis=(1, 2, 3)), labels @ levels, atol=1e-3)
    assert len(set(labels.diagonal())) > 4
    with pytest.raises(DataError, match="one-hot"):
        kind()(images)


def test_floats_converted_from_uint8_keep_their_scale():
    images, same = copies(2), T.RandomBrightness(0)
    assert (T.Compose([same, T.ToTensor()])(images) == T.ToTensor()(images)).all()
    assert (np.asarray(T.Compose([same, T.ToPILImage()])(images)) == images).all()


@pytest.mark.parametrize("degrees", [90, -90, 180])
def test_right_angle_rotation_matches_numpy(degrees):
    images = np.random.default_rng(0).integers(0, 256, (2, 6, 6, 3), np.uint8)
    turned = T.RandomRotation((degrees, degrees))(images)
    assert (turned == np.rot90(images, degrees // 90, (1, 2))).all()


@pytest.mark.parametrize(
    ("name", "magnitude", "pillows"),
    [
        ("Equalize", 0, ImageOps.equalize),
        ("AutoContrast", 0, ImageOps.autocontrast),
        ("Posterize", 3, lambda image: ImageOps.posterize(image, 3)),
        ("Solarize", 0.4, lambda image: ImageOps.solarize(image, 102)),
        *[
            (name, 0.5, lambda image, name=name: getattr(ImageEnhance, name)(image).enhance(1.5))
            for name in ("Brightness", "Color", "Contrast", "Sharpness")
        ],
    ],
)
def test_policy_operations_match_pillow(name, magnitude, pillows):
    images = np.random.default_rng(0).integers(40, 200, (3, 32, 24, 3), np.uint8)
    found = policies.RECOLOURINGS[name](images, np.full(3, magnitude))
    expected = [np.asarray(pillows(Image.fromarray(image))) for image in images]
    np.testing.assert_allclose(found.astype(int), expected, atol=1)


@given(st.integers(0, 99), st.integers(5, 20), st.integers(5, 20), st.sampled_from([1, 3]))
def test_policies_preserve_shape_and_are_deterministic(seed, height, width, channels):
    images = np.random.default_rng(seed).integers(0, 256, (30, height, width, channels), np.uint8)
    for policy in (T.RandAugment(), T.TrivialAugmentWide(), T.RandomRotation(30, fill=9)):
        found = policy(images, seed=seed)
        assert (found.shape, found.dtype) == (images.shape, np.uint8)
        assert (found == policy(images, seed=seed)).all()
        assert (found != images).any()
