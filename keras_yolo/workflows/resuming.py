"""Finding the run to resume, its options, and the checks that it must pass."""

from dataclasses import replace

from keras_yolo import runs
from keras_yolo.datasets.splits import record_splits
from keras_yolo.errors import UserError, format_argument
from keras_yolo.records import Split
from keras_yolo.runs import Options, Run, Settings
from keras_yolo.workflows.train_options import get_given_values

CHANGEABLE_OPTIONS = ("data", "epochs", "early_stopping")


def find_newest_run() -> Run:
    """Return the newest run under `runs/`."""
    if not (candidates := runs.list_newest_first()):
        raise UserError(f"There is no run under {runs.ROOT}/ to resume. Pass its path as `out`.")
    return candidates[0]


def merge_options(given: Options, stored: Options, run: Run) -> Options:
    """Return the options with which a run continues.

    Args:
        given: The user's options. `data` may have moved, `early_stopping` may change, and other
            `epochs` extend the run, without its time limit. The rest must equal `stored`.
        stored: The run's options.
        run: The run, for messages.
    """
    values = get_given_values(given)
    if given.epochs not in (None, stored.epochs):
        if given.time_limit:
            raise UserError(
                f"{run.directory}: a run that `epochs` extends has no time limit. "
                "Omit `time_limit`."
            )
        if not stored.time_limit:  # Otherwise its checkpoint tells how many epochs it reached.
            require_more_epochs(run, given.epochs, stored.epochs or 0)
        stored = replace(stored, time_limit=None)
    for name, value in values.items():
        if name not in CHANGEABLE_OPTIONS and value != getattr(stored, name):
            raise UserError(
                f"{run.directory}: {format_argument(name, value)} contradicts the run, which has "
                f"{format_argument(name, getattr(stored, name))}. Omit it, or start a new run "
                f"with {format_argument('weights', run.directory)}."
            )
    return replace(stored, **values)


def require_more_epochs(run: Run, epochs: int | None, current_epochs: int) -> None:
    """Refuse to change the length of `run` to `epochs`, unless that exceeds `current_epochs`."""
    if epochs is not None and epochs <= current_epochs:
        raise UserError(
            f"{run.directory}: {format_argument('epochs', epochs)} does not extend the run, which "
            f"has {current_epochs} epochs. Pass the new total, or omit it."
        )


def require_checkpoint(run: Run) -> None:
    """Refuse a `run` that has results but no checkpoint: it would restart and overwrite them."""
    if not run.state.exists() and (run.best.exists() or (run.directory / "history.csv").exists()):
        raise UserError(
            f"{run.state}: the checkpoint is missing, so the run cannot be resumed. Restore it, or "
            f"start a new run from this one with {format_argument('weights', run.directory)}."
        )


def require_same_images(
    run: Run, settings: Settings, data: list[str], train: Split, val: Split
) -> None:
    """Refuse `train` and `val`, read from `data`, unless they match the `settings` of `run`."""
    is_same = settings.matches(len(train), train.class_names)
    if is_same and (expected := settings.split_record):
        actual = record_splits(train, val)
        # Images that were encoded again in their original location keep their split.
        is_same = actual.content_fingerprint == expected.content_fingerprint or (
            data == settings.options.data and actual.name_fingerprint == expected.name_fingerprint
        )
    if not is_same:
        raise UserError(
            f"{data[0]}: the images or classes have changed since the run began. "
            f"Start a new run from this one with {format_argument('weights', run.directory)}."
        )
