import keras
import numpy as np
import pytest
import tensorflow as tf
from builders import run_python, write_flat_voc
from hypothesis import given
from hypothesis import strategies as st

from keras_yolo import open_dataset
from keras_yolo.input_size import InputSize
from keras_yolo.models.losses.base import compute_class_mask
from keras_yolo.records import Sample, Split, join
from keras_yolo.training import Augmentation, Pipeline, RandomColour
from keras_yolo.training.data import device_images, pixel_cache
from keras_yolo.training.data.augmentation import render_layout
from keras_yolo.training.data.color import shift_colors
from keras_yolo.training.data.sampling import BatchSampler
from keras_yolo.training.distribution.tensorflow_backend import TensorFlowImages


def draw_example(random):
    """Return a black image with one white box, which is its target."""
    height, width = random.integers(150, 600, 2)
    left, top = random.integers(0, [width // 2, height // 2])
    right, bottom = np.array([left, top]) + random.integers(
        [width // 5, height // 5], [width // 2, height // 2]
    )
    pixels = np.zeros((height, width, 3), np.uint8)
    pixels[top:bottom, left:right] = 255
    return pixels, np.array([[left / width, top / height, right / width, bottom / height, 0]])


def augment(examples, augmentation, is_mosaic, size, seed):
    """Return the layout, the canvases and the targets of a batch made from `examples`."""
    indices = np.arange(4 * len(is_mosaic)).reshape(-1, 4) % len(examples)
    layout = augmentation.sample_layout(indices, np.array(is_mosaic), size, [seed])
    targets = np.concatenate([targets for _, targets in examples])
    targets, _ = augmentation.transform_targets(layout, targets, np.arange(len(examples) + 1))
    return layout, render_layout(layout, lambda index: examples[index][0], size), targets


@given(st.integers(0, 10**6), st.booleans())
def test_augmentation_transforms_boxes_and_images_equally(seed, mosaic):
    random = np.random.default_rng(seed)
    examples = [draw_example(random) for _ in range(4)]
    _, [canvas], targets = augment(examples, Augmentation(), [mosaic], InputSize(96, 160), seed)
    inside, around = np.zeros((2, 96, 160), bool)
    x, y = np.arange(160) + 0.5, np.arange(96) + 0.5
    for left, top, right, bottom in targets[:, :4] * [160, 96, 160, 96]:
        for mask, margin in ((inside, -0.6), (around, 0.6)):
            across = (x > left - margin) & (x < right + margin)
            mask |= across & ((y > top - margin) & (y < bottom + margin))[:, None]
    white = canvas[..., 0] > 127
    assert white[inside].all() and not white[~around].any()


def test_flipping_happens_half_the_time_or_never():
    example = (np.zeros((8, 8, 3), np.uint8), np.array([[0.2, 0.3, 0.3, 0.6, 0]]))
    for flip, expected in ((True, 0.5), (False, 0)):
        *_, targets = augment([example], Augmentation(flip=flip), [False] * 300, InputSize(8, 8), 0)
        assert np.mean(targets[:, 0] > 0.5) == pytest.approx(expected, abs=0.08)


def test_device_rendering_equals_opencv(monkeypatch):
    monkeypatch.setattr(device_images, "_PAGE_PIXELS", 3000)
    random = np.random.default_rng(0)
    images = [
        random.integers(256, size=(*random.integers(20, 45, 2), 3), dtype="u1") for _ in "abcde"
    ]
    examples = [(image, np.zeros((1, 5))) for image in images]
    layout, expected, _ = augment(examples, Augmentation(), [True, False] * 4, InputSize(64, 96), 0)
    store = TensorFlowImages(images.__getitem__, [x.shape[1::-1] for x in images])
    actual = store.render(store.resolve_layout(layout), InputSize(64, 96))
    np.testing.assert_allclose(np.array(actual, int), expected, atol=1)


def build_split(object_counts, class_names):
    samples = []
    for count in object_counts:
        corners, flags = np.tile([4.0, 4, 6, 6], (count, 1)), np.zeros(count, bool)
        samples.append(Sample(0, "", (10, 10), corners, np.zeros(count, int), flags, flags))
    return Split("train", samples, class_names)


def test_only_the_batch_with_a_crowded_image_gets_more_target_rows():
    sampler = BatchSampler(build_split([5000] + [2] * 63, ["a"]), 8, seed=0)
    batches = [
        sampler.sample_batch(step, Augmentation(), InputSize(64, 64))[1] for step in range(8)
    ]
    assert sorted(batch.shape[1] for batch in batches) == [2] * 7 + [8192]
    assert sum((batch[..., 4] == 0).sum() for batch in batches) == 5000 + 2 * 63


def test_mosaics_stay_within_a_dataset_and_mark_its_unlabelled_classes():
    splits = [build_split([1] * 5, ["a", "b"]), build_split([1] * 3, ["c"])]
    sampler = BatchSampler(join(splits, separate_datasets=True), 8, seed=0)
    layout, targets = sampler.sample_batch(0, Augmentation(mosaic=1), InputSize(64, 64))
    is_second = layout.image_indices >= 5
    assert (is_second == is_second[:, :1]).all()
    expected = np.where(is_second[:, :1], [0, 0, 1], [1, 1, 0])
    np.testing.assert_equal(compute_class_mask(targets, 3).numpy(), expected)


@pytest.fixture
def pipeline():
    return Pipeline(open_dataset(write_flat_voc("set", 6)).split("all"), size=64, batch_size=4)


def read_arrays(dataset):
    return [np.concatenate(part) for part in zip(*dataset.as_numpy_iterator(), strict=True)]


def build_epoch_images(pipeline, epoch):
    return np.concatenate([pipeline.build_batch(2 * epoch + step)[0] for step in (0, 1)])


def test_each_complete_pass_is_the_next_epoch(pipeline):
    dataset = pipeline.dataset()
    first, second = read_arrays(dataset), read_arrays(dataset)
    assert len(dataset) == 2 and first[1].shape == (8, 2, 5)
    assert first[0].shape == (8, 64, 64, 3) and first[0].dtype == np.uint8
    assert not np.array_equal(first[0], second[0])
    np.testing.assert_equal(read_arrays(pipeline.dataset(initial_epoch=1)), second)
    repeated, _ = read_arrays(pipeline.dataset().repeat(2))
    np.testing.assert_equal(repeated, np.concatenate([first[0], second[0]]))


def test_peeking_and_concurrent_iterators_do_not_change_the_epoch(pipeline):
    dataset = pipeline.dataset()
    next(iter(dataset)), list(dataset.take(1))
    passes = [list(tf.data.Dataset.zip(dataset, dataset)), list(zip(dataset, dataset, strict=True))]
    for epoch, pairs in enumerate(passes):
        for batches in zip(*pairs, strict=True):
            images = np.concatenate([images for images, _ in batches])
            np.testing.assert_equal(images, build_epoch_images(pipeline, epoch))


def test_datasets_start_no_autotuning_thread_that_would_block_their_deletion(pipeline):
    step_dataset = pipeline.build_step_dataset(range(2), Augmentation(), pipeline.size)
    for dataset in (step_dataset, pipeline.dataset()):
        assert dataset.options().autotune.enabled is False


def test_fit_reads_consecutive_epochs(pipeline):
    class PixelMean(keras.Model):
        def train_step(self, data):
            return {"mean": tf.reduce_mean(tf.cast(data[0], tf.float64))}

    model = PixelMean()
    model.compile()
    means = model.fit(pipeline.dataset(), epochs=3, shuffle=False, verbose=0).history["mean"]
    assert means == pytest.approx([pipeline.build_batch(step)[0].mean() for step in (1, 3, 5)])


EXIT_WHILE_PREFETCHING = """
import time, numpy as np, tensorflow as tf
from keras_yolo.training.data.tf_dataset import map_indices
def compute_slowly(index):
    time.sleep(0.2)
    return np.int64(index)
iterator = iter(map_indices(tf.data.Dataset.range(99), compute_slowly, tf.TensorSpec((), "int64")))
next(iterator)
"""


def test_a_process_exits_while_its_dataset_is_prefetching():
    run_python("-c", EXIT_WHILE_PREFETCHING, timeout=200)


def test_shards_concatenate_to_the_batch(pipeline):
    datasets = [
        pipeline.build_step_dataset(range(3, 4), Augmentation(), pipeline.size, range(n, n + 1), 2)
        for n in (0, 1)
    ]
    shards = [read_arrays(dataset)[0] for dataset in datasets]
    np.testing.assert_equal(np.concatenate(shards), pipeline.build_batch(3)[0])


def test_pixel_cache_loads_once_and_reloads_what_exceeds_its_capacity(monkeypatch):
    monkeypatch.setattr(pixel_cache, "MAX_BYTES", 100)
    random, loaded_indices = np.random.default_rng(0), []
    images = [random.integers(256, size=(n, 3, 3), dtype="u1") for n in (4, 5, 6)]
    cache = pixel_cache.PixelCache(lambda index: loaded_indices.append(index) or images[index])
    for index in (0, 1, 2, 2, 1, 0):
        np.testing.assert_equal(cache[index], images[index])
    assert loaded_indices == [0, 1, 2, 2]


@pytest.mark.parametrize(("saturation", "exposure"), [(0.7, 1.4), (1.4, 0.7)])
def test_color_shift_matches_hsv(saturation, exposure):
    rgb = np.random.default_rng(0).integers(60, 180, (1, 8, 8, 3)).astype("uint8")
    expected = tf.image.hsv_to_rgb(tf.image.rgb_to_hsv(rgb / 255) * [1, saturation, exposure]) * 255
    np.testing.assert_allclose(shift_colors(rgb, saturation, exposure), expected, atol=1e-2)


def test_color_varies_by_image_within_the_limit_and_only_in_training():
    gray = np.full((200, 1, 1, 3), 90, np.uint8)
    shifted = RandomColour()(gray, training=True).numpy()
    assert 60 <= shifted.min() < 65 and 128 < shifted.max() <= 135
    np.testing.assert_equal(RandomColour()(gray).numpy(), gray)
