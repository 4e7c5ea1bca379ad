import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from keras_yolo import UserError, boxes
from keras_yolo.input_size import InputSize
from keras_yolo.models.box_coding import compute_cell_geometry
from keras_yolo.models.darknet.weights import compute_cell_order
from keras_yolo.models.heads import pyramid
from keras_yolo.models.layers import ConvNorm
from keras_yolo.models.losses.pyramid import select_candidate_cells
from keras_yolo.training import GridLoss, PyramidLoss
from keras_yolo.training.optimizers import DarknetSGD, Muon, orthogonalize

PADDING = [0, 0, 0, 0, -1]
HEADS = [(GridLoss(), (7, 7, 13)), (PyramidLoss(), (336, 7))]


def compute_loss_and_gradient(loss, target, output):
    output = tf.constant(output, "float32")
    with tf.GradientTape() as tape:
        tape.watch(output)
        value = loss(tf.constant(target, "float32"), output)
    return float(value), tf.convert_to_tensor(tape.gradient(value, output)).numpy()


def test_the_gradient_equals_darknets(real_data):
    golden = np.load(real_data / "darknet-golden/loss.npz")
    order = compute_cell_order(7, 30, 20)
    target = np.dstack([golden["boxes"], golden["labels"]])
    _, gradient = compute_loss_and_gradient(GridLoss(), target, golden["prediction"][:, order])
    np.testing.assert_allclose(gradient * 16, -golden["delta"][:, order], atol=2e-5)


def test_the_papers_terms_by_hand_and_the_first_object_keeps_its_cell():
    target = [[PADDING, [0.375, 0.375, 0.625, 0.625, 2], [0.4, 0.4, 0.61, 0.61, 0]]]
    terms = GridLoss().terms(tf.constant(target), tf.zeros((1, 7, 7, 13)))
    expected = {"centre": 1.25, "size": 1.25, "object": 0, "no_object": 0, "class": 0.5}
    assert {name: float(value[0]) for name, value in terms.items()} == pytest.approx(expected)
    _, gradient = compute_loss_and_gradient(GridLoss(), target, np.zeros((1, 7, 7, 13)))
    assert gradient[0, 3, 3].tolist() == pytest.approx([-2.5] * 4 + [0] * 8 + [-1])


def test_the_pyramids_terms_by_hand_and_the_higher_iou_keeps_its_cell():
    # The first object fills one cell, which predicts its size but is half a cell off each way.
    target = [[[0.25, 0.25, 0.375, 0.375, 0], [0.26, 0.26, 0.28, 0.28, 0], PADDING]]
    output = np.tile([0.5, 0.5, np.log(0.2), np.log(0.2), -1], (1, 84, 1)).astype("float32")
    iou, enclosing_gap = 1 / 7, 2 / 9
    terms = PyramidLoss().terms(tf.constant(target), tf.constant(output))
    assert float(terms["box"][0]) == pytest.approx(4 * (1 - iou + enclosing_gap), rel=1e-4)
    assert float(terms["class"][0]) == pytest.approx(84 * np.log1p(np.exp(-1)) + iou, rel=1e-4)


@pytest.mark.parametrize(("loss", "shape"), HEADS)
@pytest.mark.parametrize(
    "row", [PADDING, [0.5, 0.5, 0.5002, 0.5002, 1], [0, 0, 1, 1, 0], [0.999, 0.999, 1, 1, 2]]
)
@pytest.mark.parametrize("value", [-60, -1, 0, 60])
def test_losses_stay_finite(loss, shape, row, value):
    total, gradient = compute_loss_and_gradient(loss, [[row]], np.full((1, *shape), value))
    assert np.isfinite(total) and np.isfinite(gradient).all()


@pytest.mark.parametrize(("loss", "shape"), HEADS)
def test_a_batchs_loss_is_the_mean_of_its_images_whatever_the_padding(loss, shape):
    target = np.array(
        [[[0.1, 0.2, 0.5, 0.9, 1], [0.6, 0.6, 0.7, 0.7, 0]], [[0.3, 0.3, 0.9, 0.8, 2], PADDING]]
    )
    output = np.random.default_rng(0).normal(0, 0.5, (2, *shape))
    separate_sum = float(loss(target[:1], output[:1])) + float(loss(target[1:, :1], output[1:]))
    assert float(loss(target, output)) == pytest.approx(separate_sum / 2, rel=1e-5)


@pytest.mark.parametrize("size", [InputSize(448, 448), InputSize(224, 896)])
@given(st.floats(0, 1), st.floats(0, 1), st.floats(0.001, 1), st.floats(0.001, 1))
def test_every_object_has_candidate_cells_on_a_level_for_its_size(size, x, y, width, height):
    box_size = np.array([width, height], np.float32).reshape(2, 1, 1, 1)
    top_left = (1 - box_size) * np.array([x, y], np.float32).reshape(2, 1, 1, 1)
    cells, centers, _, candidate_mask = (
        t.numpy() for t in select_candidate_cells(top_left, top_left + box_size, size)
    )
    geometry = compute_cell_geometry(size)[cells[candidate_mask > 0]]
    np.testing.assert_allclose(geometry[:, :2], centers[:, candidate_mask > 0].T, atol=1e-6)
    strides, size_in_pixels = (
        set(np.rint(geometry[:, 2] * size.width)),
        (width * height) ** 0.5 * 448,
    )
    assert (
        strides
        and (size_in_pixels > 40 or strides == {8})
        and (size_in_pixels < 160 or strides == {32})
    )


@pytest.mark.parametrize("size", [None, InputSize(128, 512)])
def test_descending_the_pyramid_loss_finds_small_large_and_nested_objects(size):
    target = tf.constant(
        [[[0.1, 0.1, 0.13, 0.14, 0], [0.2, 0.3, 0.9, 0.9, 1], [0.25, 0.35, 0.85, 0.85, 2]]]
    )
    output = tf.Variable(np.tile([0, 0, 0, 0, -4, -4, -4], (1, 1344, 1)), dtype="float32")

    @tf.function
    def descend(learning_rate):
        with tf.GradientTape() as tape:
            value = PyramidLoss(size)(target, output)
        output.assign_sub(
            learning_rate * tf.sign(tf.convert_to_tensor(tape.gradient(value, output)))
        )

    for learning_rate in np.geomspace(0.2, 0.005, 200, dtype="float32"):
        descend(tf.constant(learning_rate))
    corners, logits = pyramid.NARROW.decode(output, size or InputSize(256, 256), 3)
    corners, scores = corners.numpy()[0], tf.sigmoid(logits).numpy()[0]
    ious = boxes.compute_iou(corners[scores.argmax(0)], target.numpy()[0, :, :4])
    assert ious.diagonal().min() > 0.9 and scores.max(0).min() > 0.8
    assert np.median(scores) < 1e-3


@pytest.mark.parametrize(("loss", "shape"), HEADS)
def test_targets_in_pixels_are_refused(loss, shape):
    target, output = tf.constant([[[40.0, 30, 200, 180, 1]]]), tf.zeros((1, *shape))
    with pytest.raises(UserError, match="as fractions of the image"):
        loss(target, output)
    with pytest.raises(tf.errors.InvalidArgumentError, match="as fractions of the image"):
        tf.function(loss, autograph=False)(target, output)


def test_muon_accumulates_gradients_before_it_orthogonalizes():
    kernels = [keras.Variable(np.ones((1, 1, 6, 8), "f"), name="kernel") for _ in range(2)]
    gradients = [tf.random.stateless_normal((1, 1, 6, 8), (seed, 0)) for seed in range(2)]
    accumulating = Muon(learning_rate=0.1, gradient_accumulation_steps=2)
    for gradient in gradients:
        accumulating.apply([gradient], kernels[:1])
    Muon(learning_rate=0.1).apply([sum(gradients) / 2], kernels[1:])
    assert np.abs(kernels[0].numpy() - 1).max() > 0.01
    np.testing.assert_allclose(kernels[0].numpy(), kernels[1].numpy(), atol=1e-6)


@pytest.mark.parametrize("max_norm", [0.5, 100])
def test_in_place_sgd_equals_sgd_on_the_clipped_mean_gradient(max_norm):
    gradients = np.random.default_rng(0).normal(size=(2, 3, 2, 4)).astype("f")
    results = []
    means = gradients.mean(1)
    # Without `global_clipnorm`, the optimizer takes Keras's own path, which is the reference.
    clipped = means / np.maximum(np.linalg.norm(means, axis=(1, 2), keepdims=True) / max_norm, 1)
    for step_count, clip_norm, steps in (
        (None, None, clipped),
        (None, max_norm, means),
        (3, max_norm, gradients.reshape(6, 2, 4)),
    ):
        variables = [keras.Variable(np.ones(4, "f"), name=name) for name in ("kernel", "bias")]
        optimizer = DarknetSGD(
            0.5,
            learning_rate=0.1,
            global_clipnorm=clip_norm,
            gradient_accumulation_steps=step_count,
        )
        optimizer.build(variables)
        for step in steps:
            optimizer.apply(tf.unstack(step), variables)
        results.append([variable.numpy() for variable in variables])
    np.testing.assert_allclose(results[1:], results[:1] * 2, atol=1e-6)


def test_sgd_updates_as_darknet_does():
    layer = keras.layers.Dense(1, kernel_initializer="ones", bias_initializer="ones")
    layer.build((1,))
    optimizer = DarknetSGD(kernel_decay=0.5, learning_rate=0.1)
    for learning_rate in (0.1, 0.01):
        optimizer.learning_rate = learning_rate
        optimizer.apply([tf.ones((1, 1)), tf.ones(1)], layer.weights)
    kernel, bias = (weight.item() for weight in layer.get_weights())
    assert kernel == pytest.approx(0.85 - 0.01 * (0.9 * 1.5 + 1 + 0.5 * 0.85))
    assert bias == pytest.approx(0.9 - 0.01 * 1.9)


@pytest.mark.parametrize(("loss", "shape"), HEADS)
def test_an_unlabelled_class_adds_no_loss(loss, shape):
    output = np.random.default_rng(0).normal(0, 0.5, (1, *shape))
    target = [[[0.1, 0.2, 0.5, 0.9, 0], PADDING]]
    _, expected = compute_loss_and_gradient(loss, target, output)
    assert expected[..., -2].any()
    expected[..., -2] = 0
    _, gradient = compute_loss_and_gradient(loss, [[target[0][0], [0, 0, 0, 0, -3]]], output)
    np.testing.assert_allclose(gradient, expected, atol=1e-6)


def test_orthogonalization_approximates_the_polar_factor_of_each_kernel():
    random = np.random.default_rng(0)
    shapes = [(1, 1, 16, 40), (1, 1, 60, 16), (3, 3, 8, 24)]
    kernels = [random.normal(0, 10.0**-n, shape).astype("f") for n, shape in enumerate(shapes)]
    for kernel, update in zip(kernels, orthogonalize(list(map(tf.constant, kernels))), strict=True):
        left, _, right = np.linalg.svd(kernel.reshape(-1, kernel.shape[-1]), full_matrices=False)
        diagonal = left.T @ update.numpy().reshape(len(left), -1) @ right.T
        diagonal /= 0.2 * max(len(left), kernel.shape[-1]) ** 0.5
        np.testing.assert_allclose(diagonal, np.diag(diagonal.diagonal()), atol=1e-3)
        assert diagonal.diagonal().min() > 0.65 and diagonal.diagonal().max() < 1.2


def test_muon_scales_the_backbones_update_and_weight_decay_alike():
    convs = [ConvNorm(8, name=name) for name in ("backbone_conv", "head_conv")]
    for conv in convs:
        conv(tf.zeros((1, 2, 2, 6)))
    convs[1].set_weights(initial := convs[0].get_weights())
    variables = [variable for conv in convs for variable in conv.trainable_variables]
    gradients = [tf.random.stateless_normal(variable.shape, (0, 0)) for variable in variables]
    Muon(backbone_scale=0.25, kernel_decay=0.5, learning_rate=0.1).apply(gradients, variables)
    [update] = orthogonalize(gradients[:1])
    expected = [0.1 * (update + 0.5 * initial[0]), 0.1 * np.sign(gradients[1])]
    for conv, scale in zip(convs, (0.25, 1), strict=True):
        for index in (0, 1):
            change = initial[index] - conv.get_weights()[index]
            np.testing.assert_allclose(change, scale * expected[index], atol=1e-4)


def test_class_scale_multiplies_the_update_of_class_layers_but_not_their_decay():
    variables = []
    for scope in ("head_8_classes", "head_8_boxes"):
        with keras.name_scope(scope):
            variables.append(keras.Variable(np.ones((1, 1, 8, 4), "f"), name="kernel"))
    optimizer = Muon(class_scale=3, kernel_decay=0.5, learning_rate=0.1)
    optimizer.apply([np.ones(x.shape, "f") for x in variables], variables)
    for variable, expected_change in zip(variables, (0.3 + 0.05, 0.1 + 0.05), strict=True):
        np.testing.assert_allclose(1 - variable.numpy(), expected_change, atol=1e-4)


def test_muons_fused_update_equals_the_update_by_keras_adam(monkeypatch):
    def train_variables():
        random = np.random.default_rng(0)
        shapes = {"kernel": (1, 1, 8, 6), "gamma": (6,), "bias": (6,)}
        variables = []
        for scope in ("backbone_conv", "head_conv"):
            with keras.name_scope(scope):
                for name, shape in shapes.items():
                    variables.append(
                        keras.Variable(random.normal(size=shape).astype("f"), name=name)
                    )
        optimizer = Muon(backbone_scale=0.25, kernel_decay=0.5, norm_decay=0.2, learning_rate=0.1)
        for _ in range(3):
            optimizer.apply([random.normal(size=x.shape).astype("f") for x in variables], variables)
        return [variable.numpy() for variable in (*variables, *optimizer.variables)]

    with monkeypatch.context() as patch:
        patch.delattr(Muon, "update_step"), patch.delattr(keras.optimizers.Adam, "update_step")
        fused = train_variables()
    monkeypatch.setattr(
        "keras_yolo.training.optimizers._is_single_tensorflow_device", lambda: False
    )
    for actual, expected in zip(fused, train_variables(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)
