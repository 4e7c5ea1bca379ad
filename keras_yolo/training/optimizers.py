"""The optimizers of the recipes."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any

import keras
from keras import KerasTensor as Tensor
from keras import ops

from keras_yolo.models.backbones.base import PREFIX
from keras_yolo.models.heads import MODEL_HEADS
from keras_yolo.models.layers import register

_MUON_MOMENTUM = 0.95
_CLASS_LAYERS = {name for head in MODEL_HEADS.values() for name in head.class_layers}
_BOX_LAYERS = {name for head in MODEL_HEADS.values() for name in head.box_layers}


@register
class DarknetSGD(keras.optimizers.SGD):
    """SGD that adds weight decay to each kernel's gradient. Keras's `weight_decay` skips momentum.

    Args:
        kernel_decay: The weight decay of kernels.
        momentum: The decay of the velocity.
        **kwargs: The arguments of `keras.optimizers.SGD`.
    """

    def __init__(self, kernel_decay: float = 0.0005, momentum: float = 0.9, **kwargs: Any) -> None:
        super().__init__(momentum=momentum, **kwargs)
        self.kernel_decay = kernel_decay

    def build(self, variables: list[keras.Variable]) -> None:
        super().build(variables)
        self._decays = [variable.name == "kernel" for variable in variables]

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        index = self._get_variable_index(variable)
        if self._decays[index]:
            gradient = gradient + self.kernel_decay * variable
        # Darknet applies the learning rate after momentum, so a change takes effect at once.
        velocity = self.momentum * self.momentums[index] + gradient
        self.assign(self.momentums[index], velocity)
        self.assign_sub(variable, ops.cast(learning_rate, variable.dtype) * velocity)

    def _backend_apply_gradients(self, gradients: Sequence[Tensor], variables: Any) -> None:
        """On one TensorFlow device, accumulate and update in place.

        Keras's accumulation and clipping hold several temporary copies of the weights, and one
        copy of the paper's network is 1.1 GB.
        """
        if not (_is_single_tensorflow_device() and self.global_clipnorm):
            return super()._backend_apply_gradients(gradients, variables)
        import tensorflow as tf

        indices = list(map(self._get_variable_index, variables))
        step_count, sums = self.gradient_accumulation_steps or 1, gradients
        if step_count > 1:
            sums = [self._accumulated_gradients[index].value for index in indices]
            for gradient_sum, gradient in zip(sums, gradients, strict=True):
                gradient_sum.assign_add(gradient, read_value=False)

        def update_variables() -> None:
            norm = tf.linalg.global_norm(sums) / step_count
            scale = self.global_clipnorm / tf.maximum(norm, self.global_clipnorm) / step_count
            for index, variable, gradient_sum in zip(indices, variables, sums, strict=True):
                velocity = self.momentums[index]
                velocity.assign(self.momentum * velocity)
                _subtract_scaled(velocity, -scale, gradient_sum)
                if self._decays[index]:
                    _subtract_scaled(velocity, -self.kernel_decay, variable)
                _subtract_scaled(variable, self.learning_rate, velocity)
                if step_count > 1:
                    gradient_sum.assign(tf.zeros_like(gradient_sum))

        if step_count == 1:
            return update_variables()
        ops.cond((self._iterations + 1) % step_count == 0, update_variables, lambda: None)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"kernel_decay": self.kernel_decay}


@register
class Muon(keras.optimizers.Adam):
    """Muon (Jordan et al., 2024) for hidden convolution kernels, and AdamW for other variables.

    `keras.optimizers.Muon` leaves every variable that is not a matrix to AdamW. Here a kernel is
    flattened to one. Its update has about the RMS of Adam's, so both share the learning rate.

    Args:
        orthogonalize_kernels: With False, every variable gets AdamW's update. The state is the
            same, so a checkpoint fits either setting.
        backbone_scale: The factor on the learning rate of the backbone, weight decay included.
        class_scale: The same for a detector's class layers, but not for their weight decay.
        kernel_decay: The decoupled weight decay of kernels.
        norm_decay: The same for batch norm's scale and offset.
        max_gradient_norm: The limit on the global norm of one replica's gradients.
        replica_count: The number of replicas, which must all pass the same gradients.
    """

    def __init__(
        self,
        orthogonalize_kernels: bool = True,
        backbone_scale: float = 1.0,
        kernel_decay: float = 0.0,
        norm_decay: float = 0.0,
        max_gradient_norm: float = 10.0,
        replica_count: int = 1,
        class_scale: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{"beta_2": 0.99} | kwargs)
        self.backbone_scale, self.replica_count = backbone_scale, replica_count
        self.kernel_decay, self.norm_decay = kernel_decay, norm_decay
        self.max_gradient_norm, self.class_scale = max_gradient_norm, class_scale
        self.orthogonalize_kernels = orthogonalize_kernels

    def build(self, variables: list[keras.Variable]) -> None:
        super().build(variables)
        # With a distribution strategy, `update_step` gets one replica's copy, which has no path.
        decays = {"kernel": self.kernel_decay, "gamma": self.norm_decay, "beta": self.norm_decay}
        self._decays = [decays.get(variable.name, 0.0) for variable in variables]
        self._scales = [self.backbone_scale if PREFIX in x.path else 1.0 for x in variables]
        for index, variable in enumerate(variables):
            if any(name in variable.path for name in _CLASS_LAYERS):
                self._scales[index] *= self.class_scale
                self._decays[index] /= self.class_scale
        self._is_orthogonalized = [
            self.orthogonalize_kernels and _is_hidden_kernel(variable) for variable in variables
        ]

    def _backend_update_step(
        self, gradients: Sequence[Tensor], variables: Any, learning_rate: Tensor
    ) -> None:
        """Replace the hidden kernels' gradients with their updates, all computed together.

        Keras calls this once per update, after it has accumulated the gradients.
        """
        norm = ops.sqrt(sum(ops.sum(ops.square(gradient)) for gradient in gradients))
        factor = self.max_gradient_norm / ops.maximum(norm, self.max_gradient_norm)
        updates, directions = [gradient * factor for gradient in gradients], {}
        for position, index in enumerate(map(self._get_variable_index, variables)):
            if self._is_orthogonalized[index]:
                gradient = (1 - _MUON_MOMENTUM) * updates[position]
                momentum = _MUON_MOMENTUM * self._momentums[index] + gradient
                self.assign(self._momentums[index], momentum)
                directions[position] = _MUON_MOMENTUM * momentum + gradient  # Nesterov's
        for position, update in zip(
            directions, orthogonalize(list(directions.values())), strict=True
        ):
            updates[position] = update / self.replica_count  # Keras sums over the replicas.
        if _is_single_tensorflow_device() and not self.amsgrad:
            return self._apply_fused_updates(updates, variables, learning_rate)
        super()._backend_update_step(updates, variables, learning_rate)

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        index = self._get_variable_index(variable)
        learning_rate = learning_rate * self._scales[index]
        if decay := self._decays[index]:
            self.assign_sub(variable, variable * (learning_rate * decay))
        if self._is_orthogonalized[index]:
            self.assign_sub(variable, gradient * learning_rate)
        else:
            super().update_step(gradient, variable, learning_rate)

    def _apply_fused_updates(
        self, updates: Sequence[Tensor], variables: Any, learning_rate: Tensor
    ) -> None:
        """`update_step` in TensorFlow's fused ops. Keras's Adam traces 40 ops for each variable."""
        import tensorflow as tf

        step = ops.cast(self.iterations + 1, "float32")
        beta1, beta2, epsilon = map(tf.constant, (self.beta_1, self.beta_2, self.epsilon))
        shared = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon}
        shared |= {"beta1_power": beta1**step, "beta2_power": beta2**step}
        scale_learning_rate = cache(lambda factor: learning_rate * factor)
        for update, variable in zip(updates, variables, strict=True):
            index = self._get_variable_index(variable)
            scale = self._scales[index]
            if decay := self._decays[index]:
                _subtract_scaled(variable, scale_learning_rate(scale * decay), variable)
            if self._is_orthogonalized[index]:
                _subtract_scaled(variable, scale_learning_rate(scale), update)
            else:
                tf.raw_ops.ResourceApplyAdam(
                    var=variable.value.handle,
                    m=self._momentums[index].value.handle,
                    v=self._velocities[index].value.handle,
                    lr=scale_learning_rate(scale),
                    grad=update,
                    **shared,
                )

    def get_config(self) -> dict[str, Any]:
        names = (
            "orthogonalize_kernels",
            "backbone_scale",
            "class_scale",
            "kernel_decay",
            "norm_decay",
            "max_gradient_norm",
            "replica_count",
        )
        return super().get_config() | {name: getattr(self, name) for name in names}


def _is_single_tensorflow_device() -> bool:
    if keras.backend.backend() != "tensorflow":
        return False
    import tensorflow as tf

    return not tf.distribute.has_strategy()


def _subtract_scaled(target: keras.Variable, factor: Any, source: Any) -> None:
    """Subtract `factor * source` from `target` in one TensorFlow op, without a temporary."""
    import tensorflow as tf

    handle, delta = target.value.handle, tf.convert_to_tensor(source)
    tf.raw_ops.ResourceApplyGradientDescent(var=handle, alpha=factor, delta=delta)


def _is_hidden_kernel(variable: keras.Variable) -> bool:
    """Exclude the stem, depthwise kernels and the output layers, as Muon's authors advise."""
    is_output = any(name in variable.path for name in _CLASS_LAYERS | _BOX_LAYERS)
    shape = variable.shape
    return len(shape) == 4 and shape[2] > 3 and shape[3] > 1 and not is_output


def orthogonalize(kernels: Sequence[Tensor]) -> list[Tensor]:
    """Bring the singular values of each flattened kernel near one value, for an RMS of about 0.2.

    Kernels of similar shape are zero-padded and stacked, so they share one Newton-Schulz iteration.

    Args:
        kernels: Tensors whose last axis is the output channels.
    """
    groups = defaultdict(list)
    for index, kernel in enumerate(kernels):
        matrix = ops.reshape(kernel, (-1, kernel.shape[-1]))
        is_tall = matrix.shape[0] > matrix.shape[1]
        matrix = ops.transpose(matrix) if is_tall else matrix
        row_count, column_count = matrix.shape
        groups[row_count, (column_count - 1).bit_length()].append((index, matrix, is_tall))
    results = list(kernels)
    for group in groups.values():
        width = max(matrix.shape[1] for _, matrix, _ in group)
        x = ops.stack([ops.pad(m, ((0, 0), (0, width - m.shape[1]))) for _, m, _ in group])
        x = x * ops.rsqrt(ops.sum(ops.square(x), (1, 2), keepdims=True) + 1e-30)
        for _ in range(5):
            gram = ops.matmul(x, ops.transpose(x, (0, 2, 1)))
            x = 3.4445 * x + ops.matmul(2.0315 * ops.matmul(gram, gram) - 4.7750 * gram, x)
        for (index, matrix, is_tall), padded in zip(group, ops.unstack(x), strict=True):
            update = padded[:, : matrix.shape[1]] * (0.2 * matrix.shape[1] ** 0.5)
            update = ops.transpose(update) if is_tall else update
            results[index] = ops.reshape(update, kernels[index].shape)
    return results
