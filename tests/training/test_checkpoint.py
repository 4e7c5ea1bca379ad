"""Restoring a checkpoint under another number of accumulation steps."""

from pathlib import Path

import keras
import numpy as np
import pytest

from keras_yolo import UserError
from keras_yolo.training.checkpoint import OPTIMIZER_GROUP, Checkpoint
from keras_yolo.training.optimizers import DarknetSGD, Muon


def create_checkpoint(optimizer_class, step_count, variable_count=2):
    weights = [keras.Variable(np.zeros(3), dtype="float32") for _ in range(variable_count)]
    optimizer = optimizer_class(gradient_accumulation_steps=step_count)
    optimizer.build(weights)
    return Checkpoint({OPTIMIZER_GROUP: optimizer.variables}, [], step_count or 1, variable_count)


def split_state(checkpoint):
    """Return the values of the gradient accumulators, and of the other optimizer variables."""
    accumulators, others = [], []
    for variable in checkpoint.variables[OPTIMIZER_GROUP]:
        (accumulators if "accumulator" in variable.name else others).append(variable.numpy())
    return accumulators, others


@pytest.mark.parametrize("optimizer_class", [DarknetSGD, Muon])
@pytest.mark.parametrize(("stored_steps", "resumed_steps"), [(None, 4), (4, None)])
def test_momentum_survives_a_change_of_accumulation(optimizer_class, stored_steps, resumed_steps):
    stored = create_checkpoint(optimizer_class, stored_steps)
    for index, variable in enumerate(stored.variables[OPTIMIZER_GROUP]):
        variable.assign(np.full(variable.shape, index + 1, variable.dtype))
    stored.save(Path("state"))
    resumed = create_checkpoint(optimizer_class, resumed_steps)
    resumed.restore(Path("state"))
    accumulators, others = split_state(resumed)
    np.testing.assert_equal(others, split_state(stored)[1])
    assert len(accumulators) == (2 if resumed_steps else 0) and not np.any(accumulators)


def test_the_checkpoint_of_another_model_is_refused():
    create_checkpoint(DarknetSGD, None, variable_count=3).save(Path("state"))
    with pytest.raises(UserError, match="other variables"):
        create_checkpoint(DarknetSGD, None).restore(Path("state"))
