"""Scoring a model, or any detector's results, on a dataset."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from keras_yolo import console, files, presets, weights_file
from keras_yolo.class_names import map_class_indices, merge_class_names
from keras_yolo.datasets import Dataset, open_dataset, training_splits, tree
from keras_yolo.errors import UserError
from keras_yolo.evaluation import combination, error_analysis, manifest, matching, results_files
from keras_yolo.evaluation.metrics import compute_metrics
from keras_yolo.evaluation.summary import Evaluation, summarize
from keras_yolo.files import StrPath
from keras_yolo.inference.tiling import TileLike, parse_tile
from keras_yolo.input_size import InputSize, SizeLike, parse_size
from keras_yolo.logs import logger
from keras_yolo.records import Detections, Split, clean_name
from keras_yolo.runs import Settings
from keras_yolo.workflows import split_selection


@dataclass(frozen=True)
class _Predictions:
    """The images to score, and their detections."""

    source: Path
    split: Split
    all_detections: list[Detections]
    is_own_data: bool = False  # whether the model was trained on this dataset
    training_image_count: int | None = None
    tile: int | None = None


def evaluate(
    weights: StrPath | None = None,
    data: StrPath | Sequence[StrPath] | None = None,
    *,
    results: StrPath | None = None,
    split: str | None = None,
    metric: str = presets.DEFAULT_METRIC,
    size: SizeLike | None = None,
    tile: TileLike = None,
    errors: bool = False,
    similar: Sequence[Sequence[str]] | None = None,
    boost_with: StrPath | None = None,
    out: StrPath | None = None,
) -> Evaluation:
    """Compute the mAP, precision and recall of a detector on labelled images.

    Args:
        weights: A run directory, a model file or a bundled model. Defaults to the newest run.
        data: One or more datasets. Defaults to the run's.
        results: A report directory, a directory of VOC `comp4` files or a COCO results file, to
            score instead of a model.
        split: The split name. Defaults to the model's validation images if `data` has them, and
            else to `val`, `test` or all images, without those that the model was trained on.
        metric: The protocol of `mAP` and `AP`: `"voc12"`, `"voc07"` or `"coco"`.
        size: The input size: N, "WxH" or (height, width). Defaults to the model's.
        tile: The side of a tile in image pixels, or "none". Defaults to the model's.
        errors: Whether to sort the top detections into the paper's error categories.
        similar: Groups of class names that count as similar. Defaults to VOC's groups.
        boost_with: A second detector's results, whose agreement raises the scores.
        out: The output directory for plots and results files.

    Returns:
        An `Evaluation` with the metrics, overall and by class, all from 0 to 1.
    """
    presets.require_choice("metric", metric, presets.METRICS)
    if results is not None and weights is not None:
        raise UserError("Give either `weights` or `results`, not both.")
    for name, value in {"size": size, "tile": parse_tile(tile)}.items():
        if results is not None and value is not None:
            raise UserError(f"`{name}` applies to a model, not to `results`. Omit it.")
    size = None if size is None else parse_size(size)
    model = None
    if not results:
        model = weights_file.locate_for_inference(weights_file.apply_default(weights), size)
    settings = weights_file.read_run_settings(model) if model else None
    datasets = _open_datasets(data, settings, need_images=bool(model))
    if boost_with:
        results_files.require_exists(Path(boost_with))
    if model:
        predictions = _run_model(model, datasets, split, settings, size, tile)
    else:
        predictions = _read_results(Path(results or ""), datasets, split)
    images = manifest.make_ids_unique(_select_classes(predictions))
    all_detections = [
        detections.with_classes(images.class_names) for detections in predictions.all_detections
    ]

    if not images.labelled:
        out = Path(out or files.find_unused_path(Path("results")))
        results_files.write(out, images, all_detections)
        manifest.write_manifest(out, predictions.split)
        logger.info(f"Wrote results files for an evaluation server to {out}.")
        return Evaluation(metric, images.name, len(images), source=str(predictions.source))
    groups = _resolve_groups(similar, images, predictions.all_detections[0].class_names)
    matches, metrics = (
        matching.match(images, all_detections),
        compute_metrics(images, all_detections),
    )
    evaluation = replace(
        summarize(images, all_detections, matches, metrics, metric),
        source=str(predictions.source),
        score_floor=presets.EVALUATION_SCORE if model else None,
        tile=predictions.tile,
        training_images=predictions.training_image_count,
        errors=error_analysis.compute_error_fractions(images, all_detections, matches, groups)
        if errors
        else None,
    )
    combined: dict[str, list[Detections]] = {}
    if boost_with:
        second_detections = _read_detections(Path(boost_with), predictions.split)
        second_detections = [
            detections.with_classes(images.class_names) for detections in second_detections
        ]
        gains, combined = combination.combine(images, all_detections, second_detections, metric)
        evaluation = replace(evaluation, combination=gains)
    if out:
        from keras_yolo.evaluation import report  # Matplotlib is slow to import.

        report.write_plots(Path(out), images, all_detections, metrics, evaluation.errors, groups)
        files.write_text(Path(out, "evaluation.json"), json.dumps(evaluation.as_dict(), indent=2))
        inputs = [Path(path).resolve() for path in (results, boost_with) if path]
        if any(path.is_relative_to(Path(out).resolve()) for path in inputs):
            logger.info(f"No results files are written, as {out} holds those that were read.")
        else:
            results_files.write(Path(out), images, all_detections)
            manifest.write_manifest(Path(out), predictions.split)
            for name, detections in combined.items():
                results_files.write_coco(Path(out, f"{name}.json"), images, detections)
        logger.info(f"Wrote the report to {out}.")
    return evaluation


def _open_datasets(
    data: StrPath | Sequence[StrPath] | None, settings: Settings | None, need_images: bool
) -> list[Dataset]:
    if data:
        names = [data] if isinstance(data, str | os.PathLike) else data
        return [open_dataset(name, need_images=need_images) for name in dict.fromkeys(names)]
    if not settings or not settings.options.data:
        raise UserError("Pass the labelled images to evaluate on as `data`.")
    try:
        return [open_dataset(name) for name in settings.options.data]
    except UserError as error:
        raise UserError(f"{error} If the run's dataset has moved, pass it as `data`.") from error


def _run_model(
    path: Path,
    datasets: Sequence[Dataset],
    name: str | None,
    settings: Settings | None,
    size: InputSize | None,
    tile: TileLike,
) -> _Predictions:
    split = None
    if name and not split_selection.is_hold_out_request(datasets, name):
        split = split_selection.select_named_split(datasets, name)  # before TensorFlow loads

    from keras_yolo.inference.detector import Detector

    detector = Detector(path, score=presets.EVALUATION_SCORE, size=size, tile=tile)
    record = detector.description.split_record
    if split is None:
        split, record = split_selection.find_validation_split(datasets, record, settings)
    elif (
        not record and tree.normalize_split_name(name or "") == "val"
    ):  # It may have been trained on.
        _, record = split_selection.find_validation_split(datasets, record, settings)
    if split is None and record:
        split = split_selection.select_unseen_split(datasets, name, record)
    elif split is None and path.suffix.lower() == ".weights":
        split = split_selection.select_named_split(datasets, name)
    elif split is None:
        split = split_selection.select_split_without_record(datasets, name, detector.class_names)
    _print_selection(path, datasets, split)
    if detector.tile:
        logger.info(f"Images are detected whole and in tiles of {detector.tile} pixels.")
    max_count = detector.description.max_detections
    untiled = (x for x in split.samples if not detector.tile or max(x.size) <= detector.tile)
    if crowded_count := sum(len(sample.labels) > max_count for sample in untiled):
        logger.info(
            f"{crowded_count} images have more objects than the model's {max_count} detections."
        )
    all_detections = detector.stream(sample.source for sample in split.samples)
    return _Predictions(
        path,
        split,
        list(console.track_progress(all_detections, "detecting", len(split))),
        tile=detector.tile,
        is_own_data=bool(settings and [d.name for d in datasets] == settings.options.data),
        training_image_count=split_selection.count_training_images(split, record)
        if record
        else None,
    )


def _read_results(path: Path, datasets: Sequence[Dataset], name: str | None) -> _Predictions:
    results_files.require_exists(path)
    if image_manifest := results_files.find_manifest(path):
        # The JSON file has full precision, and no files left over from an earlier report.
        if (path / results_files.COCO_FILE).is_file():
            path /= results_files.COCO_FILE
        split = split_selection.select_listed_images(datasets, name, image_manifest)
    elif not name and "held-out-val" in (results_files.find_split_name(path) or ""):
        split = training_splits(datasets, hold_out_key="id")[1]  # a report of version 0.2
    else:
        stored_name = results_files.find_split_name(path) or ""
        names = filter(datasets[0].has, (stored_name, stored_name.replace("-", "+")))
        split = split_selection.select_named_split(datasets, name or next(names, None))
    _print_selection(path, datasets, split)
    return _Predictions(path, split, _read_detections(path, split))


def _read_detections(path: Path, split: Split) -> list[Detections]:
    is_report = results_files.find_manifest(path) is not None
    return results_files.read(path, manifest.make_ids_unique(split) if is_report else split)


def _print_selection(source: Path, datasets: Sequence[Dataset], split: Split) -> None:
    for dataset in datasets:
        dataset.problems.show()
    names = ", ".join(dataset.name for dataset in datasets)
    logger.info(f"Scoring {source} on {len(split)} images of {split.name} in {names}.")


def _select_classes(predictions: _Predictions) -> Split:
    """Return the split with the classes to report: its own, unless its list is incomplete."""
    split, detector_names = predictions.split, predictions.all_detections[0].class_names
    is_known = map_class_indices(split.class_names, detector_names) >= 0
    indices = split.count_objects().nonzero()[0]
    present_names = [split.class_names[index] for index in indices]
    unknown_names = [split.class_names[index] for index in indices if not is_known[index]]
    if present_names and unknown_names == present_names and detector_names:
        raise UserError(
            f"{predictions.source}: its classes ({', '.join(detector_names[:5])}...) include none "
            f"of the data's ({', '.join(present_names[:5])}...). "
            "Classes are matched by name; choose other `data`."
        )
    if unknown_names:
        logger.info(f"The detector lacks these classes, which score 0: {', '.join(unknown_names)}.")
    names = merge_class_names(split.class_names, detector_names)
    if predictions.is_own_data or not split.labelled:
        return split.with_classes(names)
    if extra_count := len(names) - len(split.class_names):
        logger.info(
            f"The detector's {extra_count} classes that the data does not have are left out."
        )
    return split


def _resolve_groups(
    similar: Sequence[Sequence[str]] | None, split: Split, detector_names: Sequence[str]
) -> error_analysis.Groups:
    if similar is None:
        return error_analysis.VOC_SIMILAR
    groups = [list(map(clean_name, group)) for group in similar]
    known_names = dict.fromkeys([*split.class_names, *detector_names])
    for name in (name for group in groups for name in group):
        presets.require_choice("class in `similar`", name, known_names)
    return groups
