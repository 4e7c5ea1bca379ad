"""Whole runs of a tiny network: callbacks, time limits, resuming and failures."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest
from builders import FIXTURES, write_flat_voc
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

import keras_yolo
from keras_yolo import UserError
from keras_yolo.models import DetectionModel
from keras_yolo.runs import Run
from keras_yolo.training import validator
from keras_yolo.training.callbacks import progress, validation
from keras_yolo.training.checkpoint import read_history
from keras_yolo.training.config import resolve_config
from keras_yolo.training.distribution import Distribution
from keras_yolo.training.trainer import Trainer
from keras_yolo.workflows.train_options import DEFAULTS

pytestmark = pytest.mark.xdist_group("trainer")
TINY_MODEL = FIXTURES / "run-format-1/best.keras"


class Spy(keras.callbacks.Callback):
    async_safe = True

    def __init__(self):
        super().__init__()
        self.events, self.sizes, self.batch_events = [], [], []

    def on_train_begin(self, logs=None):
        self.events.append("begin")

    def on_train_batch_begin(self, batch, logs=None):
        self.batch_events.append(("begin", batch))

    def on_train_batch_end(self, batch, logs=None):
        self.batch_events.append(("end", batch))

    def on_epoch_end(self, epoch, logs=None):
        self.events.append(epoch)
        self.sizes.append(self.model.network.input_shape[1])

    def on_train_end(self, logs=None):
        self.events.append("end")


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    """Phases of 3 and 2 epochs. Keras's EarlyStopping ends the fourth; history.csv is locked."""
    directory, spy, replace_path = tmp_path_factory.mktemp("stopped"), Spy(), Path.replace

    def replace_unless_locked(source, target):
        if Path(target).name == "history.csv":
            raise PermissionError(13, "Access is denied")
        return replace_path(source, target)

    callbacks = [
        spy,
        keras.callbacks.EarlyStopping("val_mAP", min_delta=1, patience=3, mode="max"),
        keras.callbacks.LambdaCallback(
            on_train_end=lambda _: spy.model.save(directory / "step.keras")
        ),
        keras.callbacks.LearningRateScheduler(
            lambda epoch, learning_rate: 1e-5 if epoch == 2 else learning_rate
        ),
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "replace", replace_unless_locked)
        patch.setattr("keras_yolo.training.callbacks.base._MAX_DELAY_SECONDS", np.inf)
        result = keras_yolo.train(
            write_flat_voc(directory / "data", 8),
            weights=TINY_MODEL,
            recipe="pretrain",
            size=96,
            epochs=5,
            batch_size=4,
            color_jitter=0.25,
            callbacks=callbacks,
            out=directory / "run",
        )
    return SimpleNamespace(result=result, spy=spy, directory=directory)


def test_callbacks_see_one_training_and_can_stop_it(stopped):
    assert stopped.spy.events == ["begin", 0, 1, 2, 3, "end"]
    assert stopped.spy.sizes == [64, 64, 64, 96]
    assert all("val_mAP" in row for row in stopped.result.history)
    assert keras_yolo.evaluate(stopped.result).mAP == pytest.approx(stopped.result.best["val_mAP"])


def test_no_built_in_callback_waits_for_the_logs_of_each_step(stopped):
    assert stopped.spy.batch_events[-4:] == [("begin", 0), ("begin", 1), ("end", 0), ("end", 1)]


def test_a_callback_can_save_the_model_and_take_over_the_learning_rate(stopped):
    assert keras.saving.load_model(stopped.directory / "step.keras").color.limit == 1.25
    learning_rates = [row["learning_rate"] for row in stopped.result.history]
    assert learning_rates[1] > 1e-4 and learning_rates[2:] == pytest.approx([1e-5] * 2)


def test_tensorboard_has_the_hyperparameters(stopped):
    events = EventAccumulator(str(stopped.result.folder / "tensorboard")).Reload()
    content = events.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    values = metadata.parse_session_start_info_plugin_data(content).hparams
    assert (values["recipe"].string_value, values["size"].number_value) == ("pretrain", 96)


def test_a_locked_history_does_not_stop_a_run_and_resuming_writes_it(stopped, cli, monkeypatch):
    # With equal scores, early stopping ends the resumed run before its next epoch.
    monkeypatch.setattr("keras_yolo.training.callbacks.early_stopping.get_score", lambda row: 0.5)
    run = stopped.result.folder
    assert len(stopped.result.history) == 4 and not (run / "history.csv").exists()
    status, output, _ = cli("train", "--resume", "--out", run, "--early-stopping", 1)
    assert status == 0 and "Stopped early" in output and "larger --early-stopping" in output
    assert len((run / "history.csv").read_text().splitlines()) == 1 + 4


class FakeClock(keras.callbacks.Callback):
    """A step takes one second, and predicting a validation image 0.01."""

    def __init__(self, monkeypatch):
        super().__init__()
        self.now, self.interrupt_time, self.validated_images = 1.0, np.inf, 0
        for module in (progress, validation, validator):
            monkeypatch.setattr(module, "monotonic", lambda: self.now)
        predict = validator.KerasRuntime.__call__

        def predict_slowly(runtime, batch):
            self.now += 0.01 * len(batch)
            self.validated_images += len(batch)
            return predict(runtime, batch)

        monkeypatch.setattr(validator.KerasRuntime, "__call__", predict_slowly)

    def on_train_batch_end(self, batch, logs=None):
        self.now += 1
        if self.now > self.interrupt_time:
            raise KeyboardInterrupt


def test_a_time_limited_run_resumes_with_its_remaining_time_and_can_be_extended(monkeypatch):
    write_flat_voc("data/train", 16), write_flat_voc("data/val", 120)
    clock, options = FakeClock(monkeypatch), {"out": "run", "resume": True}
    clock.interrupt_time = 16
    with pytest.raises(KeyboardInterrupt):
        keras_yolo.train(
            "data", weights=TINY_MODEL, batch_size=4, time_limit=0.5, out="run", callbacks=[clock]
        )
    saved = read_history(Run("run").state)
    remaining_seconds = 30 * (1 - saved[-1]["progress"])
    assert 15 < remaining_seconds < 30

    clock.now, clock.interrupt_time, clock.validated_images = 1000.0, np.inf, 0
    history = keras_yolo.train(**options, callbacks=[clock]).history
    # The step at the deadline and the last validation come after it.
    assert 0 <= clock.now - 1000 - remaining_seconds < 3
    assert history[: len(saved)] == saved and history[-1]["progress"] == 1
    assert history[-1]["learning_rate"] < 0.1 * history[0]["learning_rate"]
    assert {row["val_images"] for row in history if "val_mAP" in row} == {96}
    assert "val_mAP" in history[-1] and 0.01 * clock.validated_images < 0.1 * 30 + 0.96

    with pytest.raises(UserError, match="`epochs=2` does not extend the run"):
        keras_yolo.train(**options, epochs=2)
    extended = keras_yolo.train(**options, epochs=len(history) + 1).history
    assert extended[:-1] == history and "val_mAP" in extended[-1]
    stored = Run("run").read_settings().options
    assert (stored.epochs, stored.time_limit) == (len(extended), None)


def test_a_user_error_inside_the_pipeline_is_raised_as_itself(monkeypatch):
    error = UserError("data/p0.jpg: cannot be decoded")

    def fail_to_load(source, min_size):
        raise error

    write_flat_voc("data", 8)
    monkeypatch.setattr(
        "keras_yolo.training.data.image_loader.images", SimpleNamespace(load=fail_to_load)
    )
    with pytest.raises(UserError) as raised:
        keras_yolo.train("data", weights=TINY_MODEL, epochs=1)
    assert raised.value is error


def build_trainer(model, policy="float32", **options):
    distribution = Distribution("test", policy)
    config = resolve_config(replace(DEFAULTS, **options), model, 8, distribution)
    return Trainer(model, config, distribution)


def test_the_loss_scale_is_restored_where_there_is_one():
    model, path = keras_yolo.load_model(TINY_MODEL), Path("state.safetensors")
    first, second = (build_trainer(model, "mixed_float16") for _ in range(2))
    first._optimizer.dynamic_scale.assign(64), first._optimizer.step_counter.assign(7)
    first._build_checkpoint().save(path)
    second._build_checkpoint().restore(path)
    assert (second._optimizer.dynamic_scale.numpy(), second._optimizer.step_counter.numpy()) == (
        64,
        7,
    )
    build_trainer(model)._build_checkpoint().restore(path)
    with pytest.raises(UserError, match="other variables"):
        replace(second._build_checkpoint(), ema_weights=[]).restore(path)


def test_only_fine_tuning_of_pretrained_weights_freezes_the_early_layers():
    model = DetectionModel(keras_yolo.build_network("yolo-resnet", 1, size=64), ["a"], "resnet18")
    for options, frozen_stages in (
        ({"weights": "imagenet"}, {"conv1", "layer1", "layer2"}),
        ({"weights": "imagenet", "recipe": "pretrain"}, set()),
        ({"weights": "none"}, set()),
    ):
        layers = build_trainer(model, **options)._network.layers
        frozen = [layer for layer in layers if layer.weights and not layer.trainable]
        assert {layer.name.split("_")[1] for layer in frozen} == frozen_stages


def test_duplicating_a_single_image_keeps_the_loss_and_the_gradients(monkeypatch):
    import tensorflow as tf

    from keras_yolo.training import RandomColour
    from keras_yolo.training.step import TrainingStep

    step = TrainingStep(RandomColour(limit=1), keras_yolo.load_model(TINY_MODEL).network)
    image = np.random.default_rng(0).integers(256, size=(1, 64, 64, 3), dtype=np.uint8)
    results = []
    for batch_size in (1, 2):
        monkeypatch.setattr("keras_yolo.startup.get_min_batch_size", lambda x=batch_size: x)
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.square(step(image, training=True)))
        results.append([loss, *tape.gradient(loss, step.trainable_weights[:1])])
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-3 * np.abs(expected).max())
