import keras
import numpy as np
import pytest
from builders import FIXTURES, build_split_from_objects

import keras_yolo
from keras_yolo.training import MeanAveragePrecision, Pipeline, PyramidLoss, StepDecay, WarmUp
from keras_yolo.training.callbacks.early_stopping import EarlyStopping
from keras_yolo.training.callbacks.ema import WeightAverage
from keras_yolo.training.callbacks.progress import Progress
from keras_yolo.training.validator import _compute_top_k_accuracy


@pytest.mark.parametrize("initial_epoch", [0, 1])
def test_warm_up_and_step_decay_in_plain_keras(initial_epoch):
    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    learning_rates = []
    spy = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda batch, logs: learning_rates.append(
            float(model.optimizer.learning_rate)
        )
    )
    callbacks = [StepDecay({0: 0.4, 3: 0.04}), WarmUp(3, 0.1, 0.4), spy]
    model.fit(np.zeros((2, 1)), np.zeros(2), 1, 4, 0, callbacks, initial_epoch=initial_epoch)
    assert learning_rates == pytest.approx(
        [0.1, 0.2, 0.3, 0.4, 0.4, 0.4, 0.04, 0.04][2 * initial_epoch :]
    )


def test_map_callback_in_plain_keras_equals_evaluate():
    model = keras_yolo.load_model(FIXTURES / "run-format-1")
    split = keras_yolo.open_dataset("demo:shapes").split("val")
    model.network.compile(keras.optimizers.SGD(1e-4), PyramidLoss())
    history = model.network.fit(
        Pipeline(split, 64).dataset(),
        shuffle=False,
        verbose=0,
        callbacks=[MeanAveragePrecision(model.network, split)],
    )
    model.save("trained.keras")
    expected = keras_yolo.evaluate("trained.keras", "demo:shapes", split="val").mAP
    assert expected > 0 and history.history["val_mAP"] == pytest.approx([expected], abs=1e-4)


def test_top_k_accuracy_counts_the_rank_of_the_label():
    names = list("abcdefg")
    split = build_split_from_objects(*([(name, 0, 0, 9, 9)] for name in "abef"), names=names)
    probabilities = [np.linspace(1, 0, 7)] * 4  # The labels have the ranks 1, 2, 5 and 6.
    assert _compute_top_k_accuracy(split, probabilities) == {"top1": 0.25, "top5": 0.75}


def test_ema_decays_with_a_time_constant_of_a_twentieth_of_the_run():
    layer = keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")
    layer.build((1,))
    average = np.zeros((1, 1), np.float32)
    progress = Progress(100, None, steps_per_epoch=8, history=[{}] * 60)
    callbacks = keras.callbacks.CallbackList([progress, WeightAverage(layer, [average], progress)])
    for epoch in range(60, 65):
        callbacks.on_epoch_begin(epoch)
        for batch in range(8):
            callbacks.on_train_batch_begin(batch)
        callbacks.on_epoch_end(epoch)
    assert average.item() == pytest.approx(1 - 0.8**5) and layer.kernel.numpy().item() == 1


@pytest.mark.parametrize(
    ("scores", "expected"),
    [([0.1, 0.3, 0.2], False), ([0.1, 0.3, 0.2, 0.3], True), ([0.3, None, None], False)],
)
def test_early_stopping_counts_epochs_since_the_last_improvement(scores, expected):
    history = [{"epoch": n} | ({"val_mAP": x} if x else {}) for n, x in enumerate(scores, 1)]
    assert EarlyStopping(history, patience=2).is_triggered == expected
