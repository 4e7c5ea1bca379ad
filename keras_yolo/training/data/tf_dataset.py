"""`tf.data` datasets whose elements a Python function computes from their index."""

import atexit
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import tensorflow as tf

from keras_yolo import parallel, startup

_PREFETCHED_ELEMENTS = 2
_EXIT_OFFSET = -(2**40)
_EXIT_TIMEOUT_SECONDS = 30


def map_indices(
    indices: tf.data.Dataset, function: Callable[[int], Any], element_spec: Any
) -> tf.data.Dataset:
    """Map `function` over `indices` in order, on several threads, with prefetching.

    Args:
        indices: A dataset of int64 scalars.
        function: Returns a structure of NumPy arrays. Its result must depend on the index only.
        element_spec: The same structure, of `tf.TensorSpec`s.

    Returns:
        The dataset of results. An exception becomes an `InvalidArgumentError` with its message.
    """
    specs = tf.nest.flatten(element_spec)
    dtypes = [tf.string, *(spec.dtype for spec in specs)]
    empty_arrays = [spec.dtype.as_numpy_dtype(0) for spec in specs]

    def call_function(index: Any) -> list[Any]:
        try:
            return [b"", *tf.nest.flatten(function(int(index)))]
        except Exception as error:  # Raising here would leave `_active_calls` incremented.
            message = f"{type(error).__name__}: {error}".encode(errors="backslashreplace")
            return [message, *empty_arrays]

    def compute_element(index: tf.Tensor) -> Any:
        message, *arrays = tf.cond(
            _active_calls.assign_add(1) > 0,
            # Not `from_generator`, which resets the allocator's tuning for the whole process.
            lambda: tf.numpy_function(call_function, [index], dtypes),
            lambda: list(map(tf.constant, [b"The interpreter is exiting.", *empty_arrays])),
        )
        with tf.control_dependencies([message]):
            decrement = _active_calls.assign_sub(1, read_value=False)
        with tf.control_dependencies([decrement]):
            check = tf.debugging.Assert(tf.equal(message, b""), [message])
        with tf.control_dependencies([check]):
            arrays = [tf.ensure_shape(x, spec.shape) for x, spec in zip(arrays, specs, strict=True)]
        return tf.nest.pack_sequence_as(element_spec, arrays)

    thread_count = parallel.count_usable_cores(max_count=8)
    options = startup.create_dataset_options()
    options.threading.private_threadpool_size = thread_count  # The train step keeps its own.
    options.experimental_optimization.inject_prefetch = False
    convert = tf.autograph.experimental.do_not_convert
    dataset = indices.map(convert(compute_element), thread_count, deterministic=True)
    return dataset.prefetch(_PREFETCHED_ELEMENTS).with_options(options)


def map_epochs(
    function: Callable[[int], Any], element_spec: Any, steps_per_epoch: int, initial_epoch: int
) -> tf.data.Dataset:
    """Return a dataset of one epoch, which advances to the next when a pass is read to its end.

    Args:
        function: Computes an element from its step index, counted from the start of epoch 0.
        element_spec: The structure of an element, as `tf.TensorSpec`s.
        steps_per_epoch: The length of the dataset.
        initial_epoch: The epoch of the first pass.
    """
    first_step = _create_counter(initial_epoch * steps_per_epoch)
    convert = tf.autograph.experimental.do_not_convert

    def list_steps(_: tf.Tensor) -> tf.data.Dataset:
        start = first_step.read_value()
        return tf.data.Dataset.range(start, start + steps_per_epoch)

    def advance_epoch(step: tf.Tensor, element: Any) -> Any:
        is_last = tf.equal((step + 1) % steps_per_epoch, 0)
        update = tf.cond(is_last, lambda: first_step.assign(step + 1), lambda: step)
        with tf.control_dependencies([update]):
            return tf.nest.map_structure(tf.identity, element)

    indexed = map_indices(
        tf.data.Dataset.range(1).flat_map(convert(list_steps)),
        lambda step: (tf.int64.as_numpy_dtype(step), function(step)),
        (tf.TensorSpec((), tf.int64), element_spec),
    )
    indexed = indexed.apply(tf.data.experimental.assert_cardinality(steps_per_epoch))
    return indexed.map(convert(advance_epoch))  # After the prefetch, so it follows the consumer.


def _create_counter(value: int) -> tf.Variable:
    def create_variable() -> tf.Variable:
        with tf.device("CPU:0"):
            return tf.Variable(value, trainable=False, dtype=tf.int64)

    # A strategy's scope, which would mirror the variable, applies to the calling thread only.
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(create_variable).result()


@atexit.register
def _stop_python_calls() -> None:
    """A TensorFlow thread that enters Python during finalization blocks forever, and so does exit.

    So the graph counts the calls in progress, and starts none once the count is negative.
    """
    _active_calls.assign_add(_EXIT_OFFSET)
    deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS
    while _active_calls.numpy() > _EXIT_OFFSET and time.monotonic() < deadline:
        time.sleep(0.005)


_active_calls = _create_counter(0)
