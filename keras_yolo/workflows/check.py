"""A one-screen summary of a dataset and its problems, a full report, and sample images."""

import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from keras_yolo import console, drawing, files, presets
from keras_yolo.datasets import Dataset, diagnostics, input_selection, training_splits, tree
from keras_yolo.datasets.formats import class_folders
from keras_yolo.errors import UserError
from keras_yolo.input_size import SizeLike, parse_size
from keras_yolo.logs import format_message, logger
from keras_yolo.records import Sample, Split, join
from keras_yolo.runs import ROOT

REPORT_FILE = "report.txt"
_SCREEN_LINES = 40
_MAX_CLASS_ROWS = 10
_SAMPLE_IMAGE_COUNT = 16


def check(
    data: files.StrPath, out: files.StrPath | None = None, size: SizeLike | None = None
) -> None:
    """Log a summary of a dataset and its problems, and write the full report.

    Args:
        data: The dataset, as `open_dataset` takes it.
        out: The output directory. Defaults to a new one under `runs/`, or to a temporary one if
            that is read-only or inside the dataset.
        size: The input size that objects are measured at. Defaults to that of `train`.
    """
    input_size = parse_size(presets.STAGE_SIZES["detect"] if size is None else size)
    dataset = Dataset(data)
    has_boxes = dataset.format != class_folders.FORMAT
    splits = _read_splits(dataset)
    train, usage = _describe_training(dataset)
    distinct = _drop_unions(splits)
    diagnostics.report_shared_images(dataset.problems, distinct)
    all_images = _join_distinct_images(splits)
    splits = [split.with_classes(all_images.class_names) for split in splits]
    box_sizes = diagnostics.compute_box_sizes(all_images)
    if has_boxes:
        input_box_sizes = box_sizes
        if train and (tile_size := input_selection.choose_tile_size(train, input_size)):
            usage.append(f"The objects are small, so training uses tiles of {tile_size} pixels.")
            input_box_sizes = diagnostics.compute_box_sizes(all_images, tile_size)
        elif train and size is None:
            input_size = input_selection.choose_input_shape(train, input_size)
        diagnostics.report_small_objects(
            dataset.problems, input_box_sizes, all_images.class_names, input_size
        )

    def format_overview(max_class_rows: int | None) -> str:
        table = _format_table(splits, all_images, max_class_rows)
        lines = [f"{dataset.name}: {dataset.format}", *_describe_files(dataset), *usage]
        return "\n".join([*lines, "", table, ""])

    overview = format_overview(_MAX_CLASS_ROWS)
    summary = dataset.problems.summary(
        _SCREEN_LINES - overview.count("\n") - 3, f"see {REPORT_FILE}"
    )
    if dataset.root and dataset.root != os.sep:
        summary = summary.replace(f" {dataset.root}{os.sep} ", f" .{os.sep} ")
        summary = summary.replace(f" {dataset.root}{os.sep}", " ")
    logger.info(f"{overview}\n{summary or 'No problems found.'}")

    output_directory = Path(out) if out else _create_output_directory(dataset)
    report = f"{format_overview(None)}\n{dataset.problems.summary() or 'No problems found.'}\n"
    files.write_text(output_directory / REPORT_FILE, format_message(report))
    logger.info(f"\nFull report: {output_directory / REPORT_FILE}")
    if not all_images.count_objects().any():
        # This raises with the cause.
        dataset.load_labelled_split(dataset.get_default_training_split())
    _write_sample_images(all_images, output_directory)
    if has_boxes:
        from keras_yolo.evaluation import plots  # Matplotlib is slow to import.

        plots.save(plots.plot_box_sizes(box_sizes[:, :2]), output_directory / "box-sizes.png")


def _read_splits(dataset: Dataset) -> list[Split]:
    order = ("train", "val", "trainval", "test")
    names = [name for name in order if name in dataset.split_names]
    splits = []
    for name in dict.fromkeys([*names, *dataset.split_names]):
        try:
            splits.append(dataset.split(name))
        except UserError as error:
            dataset.problems.skip(error)
    return splits


def _describe_training(dataset: Dataset) -> tuple[Split | None, list[str]]:
    """Report on the splits that `train` would select. Return its images, and a description."""
    try:
        train, val = training_splits([dataset])
    except UserError as error:
        dataset.problems.add("cannot be trained on", str(error).partition("\n")[0])
        return None, []
    # The line below and `report_shared_images` state the same.
    dataset.problems.discard("no separate validation split")
    dataset.problems.discard("in two splits")
    diagnostics.report_rare_classes(dataset.problems, train, val)
    line = f"Training: {len(train)} images ({train.name}). Validation: {len(val)} ({val.name})."
    return train, [line]


def _drop_unions(splits: Sequence[Split]) -> list[Split]:
    """Leave out `trainval` and `all` where they only repeat other splits."""
    names = {split.name for split in splits}
    has_parts = {"trainval": bool(names & {"train", "val"}), tree.WHOLE_DATASET: len(names) > 1}
    return [split for split in splits if not has_parts.get(split.name)]


def _join_distinct_images(splits: Sequence[Split]) -> Split:
    joined = join(splits)
    samples = {sample.source: sample for sample in joined.samples}
    return Split("total", list(samples.values()), joined.class_names)


def _describe_files(dataset: Dataset) -> list[str]:
    counts = [
        f"{total} {name if total > 1 else name[:-1]}"
        + (f" ({used} read, {total - used} left out)" if used < total else "")
        for name, (total, used) in dataset.count_files().items()
        if total
    ]
    return [f"Found {' and '.join(counts)}."] if counts else []


def _format_table(splits: Sequence[Split], all_images: Split, max_class_rows: int | None) -> str:
    columns = [*splits, all_images] if len(splits) != 1 else splits

    def count_samples(title: str, count: Callable[[Sample], int]) -> list[list[object]]:
        totals = [sum(map(count, split.samples)) for split in columns]
        return [[title, *totals]] if any(totals) else []

    names = all_images.class_names
    counts = np.column_stack([split.count_objects() for split in columns])
    shown = list(range(len(names)))
    if max_class_rows and len(names) > max_class_rows:  # The rarest classes need attention.
        shown = np.argsort(counts[:, -1], kind="stable")[: max_class_rows - 1].tolist()
    class_rows: list[list[object]] = [[f"  {names[index]}", *counts[index]] for index in shown]
    if other_count := len(names) - len(shown):
        other_counts = counts.sum(axis=0) - counts[shown].sum(axis=0)
        class_rows.append([f"  {other_count} more frequent classes", *other_counts])
    return console.format_table(
        [
            ["", *(split.name for split in columns)],
            ["images", *map(len, columns)],
            *count_samples("  background", lambda s: s.labelled and not len(s.labels)),
            *count_samples("  unlabelled", lambda s: not s.labelled),
            ["objects", *counts.sum(axis=0)],
            *class_rows,
            *count_samples("difficult or crowd", lambda s: int(s.ignored.sum())),
        ]
    )


def _create_output_directory(dataset: Dataset) -> Path:
    directory = files.find_unused_path(ROOT / "check")
    if not (dataset.root and directory.resolve().is_relative_to(Path(dataset.root).resolve())):
        with suppress(OSError):
            directory.mkdir(parents=True)
            return directory
    return Path(tempfile.mkdtemp(prefix="keras-yolo-check-"))


def _write_sample_images(split: Split, output_directory: Path) -> None:
    drawn = [
        drawing.draw_boxes(
            s.source, s.boxes, s.labels, [split.class_names[i] for i in s.labels], 480
        )
        for s in split.subsample(_SAMPLE_IMAGE_COUNT).samples
    ]
    with files.write_atomically(output_directory / "samples.jpg") as temporary_path:
        drawing.build_contact_sheet(drawn).save(temporary_path, quality=90)
