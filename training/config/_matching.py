"""Which run `--continue` means: the one that was started with the same settings, on the same images."""

import contextlib
import dataclasses
import enum
import hashlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from dnnlib._shell import flag
from stylegan.data.sources import is_here
from stylegan.runs import Run
from training.config._fingerprint import Fingerprint
from training.config.data import open_data
from training.config.settings import RULES, Settings, spelling

if TYPE_CHECKING:
    from training.config.stored import StoredRun

_ENOUGH_AFTER_A_MOVE = 0.5  # A dataset that has moved and changed is recognised if it shares this many images.


class _DataMatch(enum.IntEnum):
    """How well the given data matches a run's. The best match wins, and among equals the newest run."""

    NONE = 0
    MOVED_AND_CHANGED = 1
    CHANGED = 2
    MOVED = 3
    SAME = 4


class Match(NamedTuple):
    run: "StoredRun | None"
    uses_own_data: bool = False  # The run has since been resumed with other data, and keeps using that.
    notes: tuple[str, ...] = ()


def digest_of(path: str | None) -> str | None:
    """A hash of the file at `path`, such as a table of labels or a model, or `None` if it is not a local file."""
    if not path or not os.path.isfile(path):  # noqa: PTH113
        return None
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


class RunMatcher:
    """Finds the earlier run that matches a command. `values` are its `settings` in the form that a run stores."""

    def __init__(self, settings: Settings, values: Mapping[str, Any], dry_run: bool) -> None:
        self._settings, self._values, self._dry_run = settings, values, dry_run
        self._origin, self._table = digest_of(values["resume"]), digest_of(values["labels"])
        self._fingerprints: dict[Any, Fingerprint | None] = {}

    def match(self, newest_first: Iterable["StoredRun"]) -> Match:
        best, match, passed_over = _DataMatch.NONE, Match(None), []
        for run in newest_first:
            if differences := self._other_settings(run):
                passed_over.append((len(differences) + self._has_other_path(run), run, differences))
                continue
            quality, uses_own_data = self._data_match(run)
            if not quality:
                passed_over.append((0, run, []))
            elif run.has_only_snapshots():
                warning = f"Warning: {run.path} has no checkpoint, so this starts a new run. {run.way_out()}"
                match = match if match.run or match.notes else Match(None, notes=(warning,))
            elif quality > best:
                best, match = quality, Match(run, uses_own_data)
            if best == _DataMatch.SAME:
                break
        if match.run or match.notes or not passed_over:
            return match
        _, closest, differences = min(passed_over, key=lambda passed: passed[0])
        if not differences or self._has_other_path(closest):
            differences.append(self._other_data(closest, is_compared=not differences))
        note = (
            f"Note: --continue found no run of this command, and starts one. The closest is {closest.path.name}, "
            f"which has {'; '.join(differences)}. {flag('resume', closest.path)} would resume that one."
        )
        return Match(None, notes=(note,))

    def _other_settings(self, run: "StoredRun") -> list[str]:
        asked = run.record["asked"]
        names = (name for name, rule in RULES.items() if rule.role != "circumstance" and name != "data")
        before = {name: asked.get(name, getattr(Settings, name)) for name in names}
        if self._has_same_origin(run):
            del before["resume"]
        if self._is_same_table(before["labels"]):
            del before["labels"]
        return [
            f"{_spelt(name, value)} in place of {_spelt(name, self._values[name])}"
            for name, value in before.items()
            if value != self._values[name]
        ]

    def _has_same_origin(self, run: "StoredRun") -> bool:
        """Whether both start from the same model. One that has been moved or deleted is compared by its name."""
        if self._origin and run.record.get("origin_digest"):
            return self._origin == run.record["origin_digest"]
        return _has_moved(run.record["asked"]["resume"], self._values["resume"])

    def _is_same_table(self, before: str | None) -> bool:
        """The table of labels may have been moved, or copied."""
        now = self._values["labels"]
        if before == now or _has_moved(before, now):
            return True
        return self._table is not None and self._table == digest_of(before)

    def _has_other_path(self, run: "StoredRun") -> bool:
        return run.record["asked"]["data"] != self._values["data"]

    def _data_match(self, run: "StoredRun") -> tuple[_DataMatch, bool]:
        """How well the data matches, and whether the run should keep using its own data instead."""
        asked, used, given = run.record["asked"]["data"], run.record["settings"]["data"], self._values["data"]
        before = Fingerprint.load(Run(run.path).fingerprint_file)
        now = before and self._fingerprint_for(run)
        share = now.share_in(before) if before and now else None
        if share == 1 and before and now and not self._is_other_labelling(now, before, asked):
            return _DataMatch.SAME if asked == given else _DataMatch.MOVED, False
        if asked == given and (share is None or used != asked):
            return _DataMatch.SAME, True
        if asked == given:
            return _DataMatch.CHANGED if share else _DataMatch.NONE, False
        is_alike = Path(asked).name == Path(given or "").name if share is None else share >= _ENOUGH_AFTER_A_MOVE
        return _DataMatch.MOVED_AND_CHANGED if is_alike and _is_gone(asked) else _DataMatch.NONE, False

    def _is_other_labelling(self, now: Fingerprint, before: Fingerprint, path: str) -> bool:
        """The same images with other labels, in a second place, are a second dataset."""
        is_second = path != self._values["data"] and not _is_gone(path)
        return is_second and now.groups_differently_from(before)

    def _fingerprint_for(self, run: "StoredRun") -> Fingerprint | None:
        """The fingerprint of the given data, read as that run read it. Its model or preset may have set the size."""
        own = run.record["settings"]
        fallback = own["resolution"] if self._settings.resume or self._settings.cfg == "quick" else None
        reading = {name: own.get(name) for name in ("window", "bits", "label_rules")}
        if (key := (fallback, *reading.values())) not in self._fingerprints:
            reading |= {"resolution": fallback} if self._settings.cfg == "quick" else {}
            data = open_data(dataclasses.replace(self._settings, **reading), self._dry_run, fallback)
            with contextlib.closing(data.dataset):
                self._fingerprints[key] = Fingerprint.of(data.dataset)
        return self._fingerprints[key]

    def _other_data(self, run: "StoredRun", is_compared: bool) -> str:
        before = Fingerprint.load(Run(run.path).fingerprint_file) if is_compared else None
        now = before and self._fingerprint_for(run)
        changes = f" (since then, {', '.join(now.changes_since(before))})" if before and now else ""
        path = run.record["asked"]["data"]
        return f"other data, from {path}{changes}" if is_compared else f"its data at {path}"


def _spelt(name: str, value: Any) -> str:
    return f"no {spelling(name)}" if value is None else f"{spelling(name)}={value}"


def _has_moved(before: str | None, now: str | None) -> bool:
    if not before or not now:
        return False
    return Path(before).name == Path(now).name and (_is_gone(before) or not is_here(now))


def _is_gone(path: str) -> bool:
    """Whether a local path no longer exists. A URL or a name such as `demo` is never gone."""
    return os.path.isabs(path) and not is_here(path)  # noqa: PTH117
