"""Plots. Class names are users' text, so they are never parsed as mathtext."""

import math
import textwrap
import unicodedata
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from keras_yolo import boxes, drawing
from keras_yolo.evaluation.mistakes import Mistake
from keras_yolo.evaluation.precision import Curve, compute_mean_f1
from keras_yolo.files import write_atomically
from keras_yolo.records import clean_name

_MAX_LABELLED_CLASSES = 40  # classes; beyond that a legend or an axis cannot be read


def save(figure: Figure, path: Path) -> None:
    """Write `figure` to `path` atomically."""
    with write_atomically(path) as temporary_path, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # No installed font has it.
        figure.savefig(temporary_path, dpi=110)


def plot_history(rows: Sequence[Mapping[str, float]]) -> Figure:
    """Plot the losses, validation metrics and learning rate in `rows`, one row per epoch."""
    figure = Figure((12, 3.6), layout="constrained")
    panels = {"loss": "loss", "validation": "val_", "learning rate": "learning_rate"}
    for axes, (title, part) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        names = dict.fromkeys(name for row in rows for name in row)
        for name in (name for name in names if part in name):
            points = [(row["epoch"], row[name]) for row in rows if name in row]
            axes.plot(*zip(*points, strict=True), marker=".", label=name)
        axes.set(title=title, xlabel="epoch", yscale="linear" if part == "val_" else "log")
        axes.legend()
    return figure


def plot_precision_recall(curves: Mapping[str, Curve]) -> Figure:
    """Plot the precision-recall `curves`, which are keyed by class name."""
    figure = Figure((8, 5.5), layout="constrained")
    axes = figure.subplots()
    lines = _plot_by_class(axes, {name: (c.recall, c.precision) for name, c in curves.items()})
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02), title="IoU 0.5")
    _add_legend(figure, lines)
    return figure


def plot_f1(curves: Mapping[str, Curve], score_threshold: float) -> Figure:
    """Plot F1 by threshold for each of `curves` and their mean, and mark `score_threshold`."""
    figure = Figure((8, 5.5), layout="constrained")
    axes = figure.subplots()
    points = {name: compute_mean_f1([curve]) for name, curve in curves.items()}
    lines = _plot_by_class(axes, points, drawstyle="steps-post", linewidth=0.9)
    scores, f1 = compute_mean_f1(curves.values())
    [mean] = axes.plot(scores, f1, color="black", drawstyle="steps-post", linewidth=2.5)
    axes.axvline(score_threshold, color="black", linestyle=":")
    title = f"Best mean F1 {f1.max(initial=0):.3f} at score threshold {score_threshold}, IoU 0.5"
    axes.set(xlabel="score threshold", ylabel="F1", ylim=(0, 1.02), title=title)
    axes.set_xlim(scores.min(initial=0), scores.max(initial=1))
    _add_legend(figure, {"(mean)": mean} | lines)
    return figure


def _plot_by_class(
    axes: Axes, points: Mapping[str, tuple[np.ndarray, np.ndarray]], **style: Any
) -> dict[str, Line2D]:
    """Draw a line for each class. Returns the lines, unless they are too many for a legend."""
    line_styles = ("-", "--", ":", "-.")
    lines = {
        name: axes.plot(*xy, linestyle=line_styles[index // 10 % 4], **style)[0]
        for index, (name, xy) in enumerate(points.items())
    }
    return lines if len(lines) <= _MAX_LABELLED_CLASSES else {}


def _add_legend(figure: Figure, lines: Mapping[str, Line2D]) -> None:
    if lines:
        font = {"family": _find_font_families(lines), "size": 8}
        figure.legend(lines.values(), _escape_names(lines), loc="outside right upper", prop=font)


def plot_mistakes(sections: Mapping[str, Sequence[Mistake]], class_names: Sequence[str]) -> Figure:
    """Show crops of the false positives and the false negatives in `sections`, by heading.

    `class_names` names the labels that are drawn on the crops.
    """
    column_count, cell_size, heading_height, caption_height = 6, 2.6, 0.5, 0.6  # inches
    row_height = cell_size + caption_height
    row_counts = [math.ceil(len(mistakes) / column_count) for mistakes in sections.values()]
    width = column_count * cell_size
    top = height = sum(row_counts) * row_height + len(sections) * heading_height
    figure = Figure((width, height))
    for (heading, mistakes), row_count, color in zip(
        sections.items(), row_counts, ("red", "orange"), strict=True
    ):
        top -= heading_height
        figure.text(0.005, (top + 0.15) / height, f"{heading}; labels in green", size=14)
        for index, mistake in enumerate(mistakes):
            row, column = divmod(index, column_count)
            left, bottom = column * cell_size + 0.05, top - row * row_height - cell_size + 0.1
            inches = np.array([left, bottom, cell_size - 0.1, cell_size - 0.1])
            axes = figure.add_axes(tuple(inches / [width, height, width, height]))
            _plot_mistake(axes, mistake, color, class_names)
        top -= row_count * row_height
    return figure


def _plot_mistake(axes: Axes, mistake: Mistake, color: str, class_names: Sequence[str]) -> None:
    crop, region = mistake.load_crop()
    left, top, right, bottom = region
    axes.imshow(crop, extent=(left, right, bottom, top))
    axes.set(xlim=(left, right), ylim=(bottom, top))
    axes.set_axis_off()

    def draw_box(box: np.ndarray, **style: Any) -> None:
        axes.add_patch(Rectangle(tuple(box[:2]), *boxes.compute_sizes(box), fill=False, **style))

    def draw_text(x: float, y: float, text: str, **style: Any) -> None:
        axes.text(
            x, y, text, va="top", family=_find_font_families([text]), parse_math=False, **style
        )

    sample = mistake.sample
    ious = boxes.compute_iou(mistake.box[None], sample.boxes)[0]
    # Only the labels that overlap the mistake explain it, and a crowded image has hundreds.
    for index in np.argsort(-ious)[: min(np.count_nonzero(ious), 4)]:
        draw_box(sample.boxes[index], edgecolor="lime", linewidth=1.2)
        x, y = np.maximum(sample.boxes[index, :2], region[:2])
        background = {"facecolor": "lime", "linewidth": 0, "pad": 1}
        name = class_names[sample.labels[index]][:20]
        draw_text(x, y, name, size=7, bbox=background, clip_on=True)
    draw_box(mistake.box, edgecolor=color, linewidth=2)
    draw_text(0, -0.02, _wrap(mistake.caption, 32, 1), size=10, transform=axes.transAxes)
    draw_text(0, -0.1, _wrap(mistake.file_name, 40, 3), size=7.5, transform=axes.transAxes)


def _wrap(text: str, width: int, max_line_count: int) -> str:
    text = clean_name(text.encode(errors="replace").decode())
    if any(unicodedata.east_asian_width(letter) in "WF" for letter in text):
        width //= 2
    lines = textwrap.wrap(text, width, break_on_hyphens=False) if max_line_count > 1 else [text]
    return "\n".join(line[:width] for line in lines[:max_line_count])


def plot_confusion_matrix(
    matrix: np.ndarray, class_names: Sequence[str], threshold: float
) -> Figure:
    """Plot the `matrix` of `class_names` and the background, counted at the score `threshold`."""
    names = [*class_names, "background"]
    size = min(4 + 0.3 * len(names), 14)
    figure = Figure((size, size), layout="constrained")
    axes = figure.subplots()
    fractions = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
    axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1.6)
    axes.set(xlabel="detected as", ylabel="labelled as", title=f"score threshold {threshold}")
    if len(class_names) <= _MAX_LABELLED_CLASSES:
        axes.set_xticks(
            range(len(names)), _escape_names(names), rotation=90, family=_find_font_families(names)
        )
        axes.set_yticks(range(len(names)), _escape_names(names), family=_find_font_families(names))
        for row, column in np.argwhere(matrix):
            axes.text(column, row, matrix[row, column], ha="center", va="center", size=7)
    return figure


def plot_error_fractions(fractions: Mapping[str, float]) -> Figure:
    """Plot the `fractions` of the error categories as a pie chart."""
    figure = Figure((6.5, 4), layout="constrained")
    axes = figure.subplots()
    wedges = axes.pie(list(fractions.values()), startangle=90, counterclock=False)[0]
    labels = [f"{name}: {fraction:.1%}" for name, fraction in fractions.items()]
    figure.legend(wedges, labels, loc="outside right center")
    return figure


def plot_box_sizes(fractions: np.ndarray) -> Figure:
    """Plot a histogram of (n, 2) box widths and heights, given as `fractions` of the image."""
    figure = Figure((5.5, 5), layout="constrained")
    axes = figure.subplots()
    cells = axes.hexbin(*fractions.T, gridsize=40, extent=(0, 1, 0, 1), bins="log", mincnt=1)
    axes.set(xlabel="box width / image width", ylabel="box height / image height")
    figure.colorbar(cells, label="objects")
    return figure


def _escape_names(names: Iterable[str]) -> list[str]:
    return [name[:40].replace("$", r"\$") for name in names]


def _find_font_families(names: Iterable[str]) -> list[str]:
    paths = drawing.find_font_files("a" + "".join(names))
    return [font_manager.get_font(path).family_name for path in paths]
