"""Recipes, and resolving options into a configuration."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from keras_yolo import UserError, build_network
from keras_yolo.input_size import InputSize
from keras_yolo.models import ClassificationModel, DetectionModel, build_classifier, transfer
from keras_yolo.models.heads import CLASSIFIER, MODEL_HEADS
from keras_yolo.runs import Options
from keras_yolo.training import recipes
from keras_yolo.training.config import resolve_config
from keras_yolo.training.distribution import Distribution, memory
from keras_yolo.workflows.train_options import DEFAULTS


@pytest.mark.parametrize(("epochs", "first_decay", "second_decay"), [(None, 75, 105), (27, 15, 21)])
def test_the_papers_schedule(epochs, first_decay, second_decay):
    recipe = recipes.choose(
        MODEL_HEADS["yolo"], 16_551, InputSize(448, 448), Options(epochs=epochs)
    )
    assert (recipe.epochs, recipe.batch_size) == (epochs or 135, 64)
    expected = {0: 1e-3, 3: 1e-2, first_decay - 1: 1e-2, first_decay: 1e-3}
    expected |= {second_decay - 1: 1e-3, second_decay: 1e-4}
    for epoch, learning_rate in expected.items():
        actual = recipe.compute_learning_rate(epoch / recipe.epochs, epoch * 259)
        assert actual == pytest.approx(learning_rate)


@pytest.mark.parametrize("images", [50, 1_000, 100_000])
@pytest.mark.parametrize(("full_size", "first_size"), [(None, 320), (True, 448)])
def test_fine_tuning_ends_on_whole_images_at_full_size(images, full_size, first_size):
    recipe = recipes.choose(
        MODEL_HEADS["yolo-mobile"], images, InputSize(448, 448), Options(full_size=full_size)
    )
    first, last = recipe.phases
    assert 0 < first.end < last.end == 1 and (first.size, last.size) == (
        (first_size,) * 2,
        (448, 448),
    )
    assert first.augmentation.mosaic > last.augmentation.mosaic == 0
    assert bool(recipe.time_limit) == (images == 100_000)
    assert recipe.optimizer == "muon"


@pytest.mark.parametrize(("image_count", "optimizer"), [(50, "adamw"), (1_000, "muon")])
def test_a_short_classifier_run_uses_adamw(image_count, optimizer):
    recipe = recipes.choose(CLASSIFIER, image_count, InputSize(224, 224), Options())
    assert recipe.optimizer == optimizer


@pytest.fixture(scope="module")
def network():
    return build_network("yolo-mobile", 1, size=64)


def resolve(model, accumulation_steps=None, is_accelerator=False, **options):
    distribution = Distribution("test", "float32", is_accelerator)
    options = replace(DEFAULTS, weights="none", **options)
    return resolve_config(options, model, 5000, distribution, accumulation_steps)


@pytest.mark.parametrize(
    "options", [{}, {"time_limit": 5}, {"recipe": "pretrain"}, {"mosaic": 0, "epochs": 9}]
)
def test_stored_options_resolve_to_the_same_config(network, options):
    model = DetectionModel(network, ["a"])
    config = resolve(model, **options)
    assert resolve_config(config.options, model, 5000, Distribution("test", "float32")) == config


def test_options_select_the_recipe(network):
    model = DetectionModel(network, ["a"])
    recipe = resolve(model, recipe="pretrain", mosaic=0.3, time_limit=5).recipe
    assert (recipe.epochs, recipe.time_limit, recipe.freeze_early_layers) == (None, 5, False)
    assert recipe.phases[0].augmentation.mosaic == 0.3


def test_an_option_that_the_model_ignores_is_an_error():
    grid = DetectionModel(build_network("fast-yolo", 1, size=64), ["a"])
    with pytest.raises(UserError, match="`recipe='pretrain'` does not apply to the grid head"):
        resolve(grid, recipe="pretrain")
    classifier = ClassificationModel(build_classifier("fast-yolo", 1, size=64), ["a"])
    with pytest.raises(UserError, match="`mosaic=0.5` does not apply to a classifier"):
        resolve(classifier, mosaic=0.5)


def test_large_images_get_accumulated_steps_or_a_refusal(network, monkeypatch):
    monkeypatch.setattr(memory, "get_usable_memory", lambda: 10e9)
    default, large, huge = (
        DetectionModel(transfer.resize_network(network, size), ["a"]) for size in (448, 1536, 4096)
    )
    assert resolve(default).accumulation_steps == 1
    config = resolve(large)
    assert config.images_per_step < 8 and config.images_per_step * config.accumulation_steps >= 16
    assert resolve(large, accumulation_steps=2).images_per_step == 8  # as a resumed run began
    assert resolve(large, is_accelerator=True).accumulation_steps == 1
    with pytest.raises(UserError, match=r"`size=4096` needs about \d+\.\d GB.* 10.0 GB is usable"):
        resolve(huge)


@pytest.mark.parametrize(("memory_bytes", "step_count"), [(0, 4), (24 * 10**9, 2), (80 * 10**9, 1)])
def test_the_papers_batch_takes_fewer_steps_on_a_larger_accelerator(memory_bytes, step_count):
    model = SimpleNamespace(
        head=MODEL_HEADS["yolo"], size=InputSize(448, 448), network=SimpleNamespace(name="yolo")
    )
    model.backbone = "darknet"
    distribution = Distribution("test", "float32", is_accelerator=True, memory_bytes=memory_bytes)
    config = resolve_config(replace(DEFAULTS, weights="none"), model, 5000, distribution)
    assert (config.accumulation_steps, config.images_per_step) == (step_count, 64 // step_count)


def test_the_memory_limit_counts_the_padding_of_a_single_image(network, monkeypatch):
    model, estimate = DetectionModel(network, ["a"]), memory.estimate_memory(network)
    usable_bytes = estimate.fixed_bytes + 1.5 * estimate.image_bytes
    monkeypatch.setattr(memory, "get_usable_memory", lambda: usable_bytes)
    monkeypatch.setattr("keras_yolo.startup.get_min_batch_size", lambda: 1)
    assert resolve(model).images_per_step == 1
    monkeypatch.setattr("keras_yolo.startup.get_min_batch_size", lambda: 2)
    with pytest.raises(UserError, match="even for one image per step"):
        resolve(model)
