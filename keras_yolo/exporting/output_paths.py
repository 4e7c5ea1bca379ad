"""Check that an export replaces nothing but an earlier export."""

import os
import zipfile
from pathlib import Path

from keras_yolo.errors import UserError
from keras_yolo.exporting.formats import Exporter


def require_replaceable(path: Path, exporter: Exporter) -> None:
    """Raise a `UserError` unless `path` is absent, an empty directory or a keras_yolo export.

    Args:
        path: Where the export will be written.
        exporter: The export's format.
    """
    try:
        if os.path.lexists(path):
            exporter.require_own_export(path)
    except (OSError, ValueError, KeyError, TypeError, AttributeError, zipfile.BadZipFile) as error:
        raise UserError(
            f"{path}: exists and is not a keras_yolo export. "
            "Remove it or choose another output directory."
        ) from error
