"""The CSV of TensorFlow's Object Detection tutorials and of Roboflow: one row for each object."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

from keras_yolo.datasets import tree
from keras_yolo.datasets.annotations import Layout, Object
from keras_yolo.datasets.formats import documents
from keras_yolo.datasets.formats.documents import Document, Record
from keras_yolo.datasets.formats.parsing import parse_class_name, parse_number, parse_size
from keras_yolo.datasets.formats.reader import Content
from keras_yolo.datasets.tree import Tree
from keras_yolo.errors import UserError, format_cause
from keras_yolo.files import read_text

_FORMAT = "TensorFlow CSV"
_MAX_HEADER_LINE = 20  # A spreadsheet may put a title above the header.
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_SPLIT_COLUMNS = ("split", "subset", "set")
_OPTIONAL_COLUMNS = ("width", "height", *_SPLIT_COLUMNS)
_COLUMN_NAMES = {
    "filename": ("filename", "imagename", "imagepath", "image", "path", "file", "imageid"),
    "class": ("class", "classname", "label", "labelname", "name"),
    **{name: (name,) for name in (*_CORNERS, *_OPTIONAL_COLUMNS)},
}

type Row = dict[str, str]


def probe(content: Content) -> bool:
    """Return whether `content` looks like a TensorFlow CSV label file."""
    head = re.sub(rb"[ _-]", b"", content[:4096].lower())
    return all(corner.encode() in head for corner in _CORNERS)


def read(files: Tree, labels: Sequence[str]) -> Layout:
    """Return the layout of the dataset `files`, whose label files are `labels`."""
    return documents.build_layout(files, labels, _parse, omits_background=True)


def _parse(path: str) -> Document:
    rows_by_image = defaultdict(list)
    try:
        for line_number, row in _read_rows(path):
            if not row["filename"]:
                raise UserError(f"{path}, line {line_number}: `filename` is empty. Fill it in.")
            rows_by_image[row["filename"]].append((line_number, row))
    except csv.Error as error:
        raise UserError(f"{path}: broken CSV ({format_cause(error)}). Export it again.") from error
    all_rows = [row for rows in rows_by_image.values() for _, row in rows]
    split_column = _find_split_column(all_rows, path)
    records = []
    for reference, rows in rows_by_image.items():
        record = Record(
            reference, size=parse_size(rows[0][1].get("width"), rows[0][1].get("height"))
        )
        splits = {_parse_split(row[split_column]) for _, row in rows if row.get(split_column)}
        if len(splits) > 1:
            record.error = UserError(
                f"{path}, image {reference}: its rows differ in `{split_column}`. Make them "
                "agree, or add the directory to `filename` if they are different images."
            )
        record.split = splits.pop() if len(splits) == 1 else None
        records.append(record.parse_objects(path, _FORMAT, partial(_parse_objects, rows)))
    documents.detect_fractions(records)
    return Document(records)


def _find_split_column(rows: Sequence[Row], path: str) -> str:
    """Return the column that assigns splits, or "". `set` and `subset` may mean something else."""
    for column in _SPLIT_COLUMNS:
        values = {row[column] for row in rows if row.get(column)}
        unknown = sorted(value for value in values if not _parse_split(value))
        if unknown and (column == "split" or len(unknown) < len(values)):
            raise UserError(
                f"{path}: the column `{column}` has the value {unknown[0][:40]!r}. "
                "Write train, val or test, or rename the column."
            )
        if values and not unknown:
            return column
    return ""


def _parse_split(value: str) -> str | None:
    return tree.find_split_in_name(value) or (tree.EVAL_SPLIT if tree.is_eval_name(value) else None)


def _read_rows(path: str) -> Iterator[tuple[int, Row]]:
    """Yield the line number and the known columns of each row that is not empty."""
    lines = io.StringIO(read_text(path), newline=None)
    is_header = (x for x in enumerate(islice(lines, _MAX_HEADER_LINE), 1) if probe(x[1].encode()))
    header_number, header_line = next(is_header, (0, ""))
    delimiter = max(",;\t|", key=header_line.count)
    header = next(csv.reader([header_line], delimiter=delimiter, skipinitialspace=True), [])
    keys = [re.sub(r"[\W_]", "", name).lower() for name in header]
    columns = {}
    for column, names in _COLUMN_NAMES.items():
        if name := next((name for name in names if name in keys), None):
            if keys.count(name) > 1:
                raise UserError(f"{path}: the header has the column `{name}` twice. Remove one.")
            columns[column] = keys.index(name)
        elif column not in _OPTIONAL_COLUMNS:
            raise UserError(f"{path}: the header has no column `{column}`. Add it.")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    for cells in reader:
        line_number = header_number + reader.line_num
        if any(cell.strip() for cell in cells[len(header) :]):
            raise UserError(
                f"{path}, line {line_number}: has more cells than the header. Quote them."
            )
        if any(map(str.strip, cells)) and cells != header:  # Concatenation repeats the header.
            cells += [""] * (len(header) - len(cells))
            yield line_number, {column: cells[index].strip() for column, index in columns.items()}


def _parse_objects(rows: Sequence[tuple[int, Row]]) -> Iterator[Object]:
    for line_number, row in rows:
        if not any(row[column] for column in ("class", *_CORNERS)):  # a background image
            continue
        try:
            left, top, right, bottom = (parse_number(row[corner]) for corner in _CORNERS)
            yield Object(parse_class_name(row["class"]), (left, top, right, bottom))
        except ValueError as error:
            raise ValueError(f"line {line_number}: {error}") from error
