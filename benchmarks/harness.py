"""What the benchmark scripts share: resumable jobs, stored results, intervals and tables."""

import argparse
import ast
import json
import multiprocessing
import os
import platform
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import stdtrit

from benchmarks.provenance import PACKAGE, Sources, describe, is_stale, stamp

RESULTS = Path(__file__).parent / "results"
IMAGES = Path(__file__).parent.parent / "docs" / "images"
_SECONDS_BETWEEN_SAVES = 2.0

Job = dict[str, Any]
"""JSON values that say all there is to say about one measurement."""
Outcome = dict[str, Any]


def _compact(value: Any) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def _label(job: Job) -> str:
    return " ".join(job[key] for key in sorted(job) if isinstance(job[key], str)) or "rows"


class Store:
    """A JSON file of ``{"hardware": [...], "rows": [{"job", "outcome", "commit", "code"}]}``.

    The whole job is the key, so a changed setting is a new row. A row is stale once the code that
    it depends on has changed: ``run_jobs`` then runs it again, and ``provenance`` names it.

    Args:
        path: The file.
        sources: The code that rows depend on, or a function from a job to that.
    """

    def __init__(self, path: Path, sources: Sources | Callable[[Job], Sources] = PACKAGE) -> None:
        self.path, self._sources = path, sources
        self.hardware: list[str] = []
        self._rows: dict[str, dict[str, Any]] = {}
        self._unsaved: dict[str, dict[str, Any] | None] = {}
        self._read()

    def get(self, job: Job) -> Outcome | None:
        """Return the stored outcome of a job, if it has run."""
        row = self._rows.get(_compact(job))
        return None if row is None else row["outcome"]

    def outcomes(self, jobs: Iterable[Job]) -> list[Outcome]:
        """Return the outcomes of those jobs that have run."""
        return [outcome for outcome in map(self.get, jobs) if outcome is not None]

    def jobs(self) -> list[Job]:
        """Return every job that has run."""
        return [row["job"] for row in self._rows.values()]

    def sources(self, job: Job) -> Sources:
        """Return the code that a job's outcome depends on."""
        return self._sources(job) if callable(self._sources) else self._sources

    def is_current(self, job: Job) -> bool:
        """Return whether a job has run, with the code as it is now."""
        return not is_stale(self._rows.get(_compact(job), {}), self.sources(job))

    def provenance(self, jobs: Iterable[Job]) -> str:
        """Return the lines to print under a table: where its rows are from, and which are stale."""
        rows = [self._rows[key] for key in dict.fromkeys(map(_compact, jobs)) if key in self._rows]
        made = describe((_label(row["job"]), row, self.sources(row["job"])) for row in rows)
        return f"Stored in {self.path}. {'; '.join(self.hardware)}\n{made}"

    def put(self, job: Job, outcome: Outcome) -> None:
        """Record an outcome. It reaches the disk at the next ``save``."""
        key = _compact(job)
        row = {"job": job, "outcome": outcome} | stamp(self.sources(job))
        self._rows[key] = self._unsaved[key] = row

    def drop(self, job: Job) -> None:
        """Forget a job's outcome."""
        self._rows.pop(_compact(job), None)
        self._unsaved[_compact(job)] = None

    def save(self) -> None:
        """Replace the file in one step, keeping rows that another run has added meanwhile."""
        if not self._unsaved:
            return
        self._read()
        self.hardware = sorted({*self.hardware, hardware()})
        rows = ",\n".join(_compact(self._rows[key]) for key in sorted(self._rows))
        self.path.parent.mkdir(parents=True, exist_ok=True)
        draft = self.path.with_suffix(f".{os.getpid()}.tmp")
        draft.write_text(f'{{"hardware":{_compact(self.hardware)},"rows":[\n{rows}\n]}}\n')
        draft.replace(self.path)
        self._unsaved.clear()

    def _read(self) -> None:
        stored = json.loads(self.path.read_text()) if self.path.exists() else {}
        self.hardware = stored.get("hardware", [])
        rows = {_compact(row["job"]): row for row in stored.get("rows", [])} | self._unsaved
        self._rows = {key: row for key, row in rows.items() if row is not None}


def run_jobs(
    work: Callable[[Job], Outcome],
    jobs: Sequence[Job],
    store: Store,
    *,
    processes: int = 1,
    redo: bool = False,
) -> None:
    """Run the jobs that ``store`` lacks or has from other code, in order, saving as they finish.

    Args:
        work: A module-level function, so that other processes can import it.
        jobs: What to measure.
        store: Where outcomes go. What has finished is kept if a job raises or the run is stopped.
        processes: Jobs to run at once.
        redo: Forget these jobs' outcomes first, so that a stopped run never mixes old and new.
    """
    if redo:
        for job in jobs:
            store.drop(job)
        store.save()
    missing = list({_compact(job): job for job in jobs if not store.is_current(job)}.values())
    if n_stale := len(store.outcomes(missing)):
        print(f"{n_stale} stored results are from other code, and run again.", file=sys.stderr)
    saved = time.monotonic()
    try:
        for count, (job, outcome) in enumerate(_finished(work, missing, processes), start=1):
            store.put(job, outcome)
            if time.monotonic() - saved > _SECONDS_BETWEEN_SAVES:
                store.save()
                saved = time.monotonic()
                print(f"[{count}/{len(missing)}] {job} {outcome}"[:400], file=sys.stderr)
    finally:
        store.save()


def _finished(
    work: Callable[[Job], Outcome], jobs: list[Job], processes: int
) -> Iterator[tuple[Job, Outcome]]:
    if processes == 1:
        yield from ((job, work(job)) for job in jobs)
        return
    pool = ProcessPoolExecutor(processes, mp_context=multiprocessing.get_context("spawn"))
    try:
        futures = {pool.submit(work, job): job for job in jobs}
        yield from ((futures[future], future.result()) for future in as_completed(futures))
    finally:
        pool.shutdown(cancel_futures=True)


def interval(values: Sequence[float]) -> tuple[float, float]:
    """Return the mean and half the width of its 95% Student interval (NaN for one value)."""
    n = len(values)
    if n < 2:
        return float(np.mean(values)), float("nan")
    return float(np.mean(values)), float(stdtrit(n - 1, 0.975) * np.std(values, ddof=1) / n**0.5)


def format_interval(values: Sequence[float], expected: int | None = None) -> str:
    """Return "mean ± half-width", and the count where it falls short of ``expected``."""
    if not len(values):
        return "-"
    mean, half = interval(values)
    size = max(map(abs, values))
    digits = 0 if size >= 1000 else 1 if size >= 10 else 2
    text = f"{mean:,.{digits}f}" + ("" if np.isnan(half) else f" ± {half:,.{digits}f}")
    return text if expected in (None, len(values)) else f"{text} (n={len(values)})"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Return a table with its first column on the left and the others on the right."""
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (header, *rows)]
    lines.insert(1, "|---|" + "--:|" * (len(header) - 1))
    return "\n".join(lines)


def hardware() -> str:
    """Return one line that describes this computer."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    cpu = names[0] if names else platform.processor() or platform.machine()
    return f"{os.cpu_count()} cores of {cpu}; {platform.system()}; Python {sys.version.split()[0]}"


def make_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser with the options that every resumable script has."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--processes", type=int, default=1, help="jobs to run at once")
    parser.add_argument("--redo", action="store_true", help="replace the stored rows of this run")
    parser.add_argument("--no-run", action="store_true", help="only report what is stored")
    parser.add_argument("--quick", action="store_true", help="a check of a few seconds")
    parser.add_argument("--out", type=Path, help="folder for results and plots")
    return parser


def output_folders(arguments: argparse.Namespace) -> tuple[Path, Path]:
    """Return the folders for results and for plots. A quick run stays out of the repository."""
    if arguments.out is None and arguments.quick:
        arguments.out = Path(tempfile.mkdtemp(prefix="fragile_plan_benchmark_"))
    return (RESULTS, IMAGES) if arguments.out is None else (arguments.out, arguments.out)


def parse_option(text: str) -> tuple[str, Any]:
    """Read ``name=value``, where the value is a Python literal or else a string."""
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r}: write name=value, such as preset=classic")
    try:
        return name, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return name, value


def parse_seeds(text: str) -> list[int]:
    """Read seeds such as ``0-9`` or ``3,1000-1004``. A range includes both ends."""
    seeds: list[int] = []
    for part in text.split(","):
        first, _, last = part.partition("-")
        if not (first.isdigit() and (last or first).isdigit() and int(first) <= int(last or first)):
            raise argparse.ArgumentTypeError(f"{text!r}: write seeds such as 0-9 or 3,1000-1004")
        seeds += range(int(first), int(last or first) + 1)
    return list(dict.fromkeys(seeds))
