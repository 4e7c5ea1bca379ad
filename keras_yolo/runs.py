"""A run directory: the paths of its files, and the settings that reproduce it."""

import json
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from keras_yolo import files
from keras_yolo.errors import UserError, format_cause
from keras_yolo.split_record import SplitRecord

# Format 4 added `tile`, format 3 `split_record` and `hold_out_key`, and format 2 `full_size`.
FORMAT = 4
ROOT = Path("runs")
type History = list[dict[str, float]]  # a row for each finished epoch


@dataclass(frozen=True)
class Options:
    """The options of a training. None leaves the choice to the weights, the data or a default."""

    stage: str | None = None
    data: list[str] | None = None
    train_split: str | None = None
    val_split: str | None = None
    model: str | None = None
    backbone: str | None = None
    weights: str | None = None
    epochs: int | None = None
    batch_size: int | None = None
    lr: float | None = None
    size: int | str | None = None  # see `InputSize.to_option`
    tile: int | str | None = None  # a side in pixels, or "none"
    full_size: bool | None = None
    flip: bool | None = None
    seed: int | None = None
    recipe: str | None = None
    time_limit: float | None = None
    early_stopping: int | None = None
    mosaic: float | None = None
    color_jitter: float | None = None


@dataclass(frozen=True)
class Settings:
    """What `settings.json` holds."""

    options: Options  # with the defaults resolved
    class_names: list[str]
    images: int  # in the training split
    versions: dict[str, str]
    split_record: SplitRecord | None = None
    hold_out_key: str = "file_name"  # see `datasets.training_splits`

    def matches(self, image_count: int, class_names: Collection[str]) -> bool:
        """Whether the run's training split has this `image_count` and these `class_names`."""
        # Earlier releases counted a COCO file's unused parent category as a class.
        return image_count == self.images and set(class_names) <= set(self.class_names)


class Run:
    """The files of the run in `directory`, which need not exist yet."""

    def __init__(self, directory: files.StrPath) -> None:
        self.directory = Path(directory)
        self.settings_file = self.directory / "settings.json"
        self.best = self.directory / "best.keras"
        self.state = self.directory / "state.safetensors"

    def exists(self) -> bool:
        return self.settings_file.is_file()

    def read_settings(self) -> Settings:
        if not self.exists():
            raise UserError(f"{self.directory}: holds no run. Check the path, or start one there.")
        try:
            stored = json.loads(files.read_text(self.settings_file))
            if (format_number := stored.pop("format")) > FORMAT:
                raise UserError(f"{self.directory}: made by a later keras_yolo. Upgrade this one.")
            if format_number < 4:
                stored["tile"] = "none"
            if format_number < 3:
                stored |= {"split_record": None, "hold_out_key": "id"}
            stored["split_record"] = SplitRecord.from_dict(stored["split_record"])
            values = {field.name: stored.pop(field.name) for field in fields(Settings)[1:]}
            return Settings(Options(**stored), **values)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(
                f"{self.settings_file}: not a run's settings ({format_cause(error)}). "
                "Restore the file."
            ) from error

    def write_settings(self, settings: Settings) -> None:
        """Write `settings` to `settings.json` at the current format."""
        values = asdict(settings)
        text = json.dumps({"format": FORMAT, **values.pop("options"), **values}, indent=2)
        files.write_text(self.settings_file, text + "\n")

    def require_unused(self) -> None:
        if self.exists():
            raise UserError(
                f"{self.directory}: holds a run. Add `resume=True`, or choose another `out`."
            )
        if self.directory.exists() and any(name[0] != "." for name in os.listdir(self.directory)):
            raise UserError(f"{self.directory}: is not empty. Choose a new directory as `out`.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Exclude other trainings. The operating system releases the lock at process exit."""
        import filelock

        self.directory.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.directory / ".lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise UserError(
                f"{self.directory}: another training writes here. Stop it, or choose another `out`."
            ) from None
        try:
            yield
        finally:
            lock.release()


def create_run(name: str) -> Run:
    """Create an unused directory under `runs/`, called `name` or a numbered variant of it."""
    for directory in files.iterate_numbered_paths(ROOT / name):
        try:
            directory.mkdir(parents=True)
            break
        except FileExistsError:
            continue
    return Run(directory)


def list_newest_first() -> list[Run]:
    runs = [Run(path.parent) for path in ROOT.glob("*/settings.json")]
    return sorted(runs, key=lambda run: run.settings_file.stat().st_mtime_ns, reverse=True)
