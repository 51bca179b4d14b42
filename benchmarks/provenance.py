"""Which code made a stored result.

A commit alone cannot say whether a result still holds: a rebase renames it, and most commits
change nothing that was measured. So a result also carries a digest of the code that it depends
on, leaving out docstrings, comment lines, imports and the names of files.
"""

import ast
import hashlib
import subprocess
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent

Sources = tuple[str, ...]
"""Files and folders, from the repository's root. One that starts with "!" is left out."""

PACKAGE: Sources = ("fragile_plan", "!fragile_plan/cli", "!fragile_plan/viz")


def _code_of(path: Path) -> bytes:
    text = path.read_text(encoding="utf-8")
    lines, nodes = text.split("\n"), list(ast.parse(text).body)
    for node in nodes:
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            nodes += node.body
        is_prose = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        if is_prose or isinstance(node, ast.Import | ast.ImportFrom):
            for index in range(node.lineno - 1, node.end_lineno or node.lineno):
                lines[index] = ""
    return "\n".join(line for line in lines if line.strip()[:1] not in ("", "#")).encode()


def _files_in(path: Path) -> set[Path]:
    if not path.exists():
        raise FileNotFoundError(f"Results are said to depend on {path}, which does not exist.")
    return set(path.rglob("*.py")) if path.is_dir() else {path}


def code_digest(sources: Sources, root: Path = ROOT) -> str:
    """Return a short text that changes whenever the code in ``sources`` does."""
    files = {file for name in sources if name[0] != "!" for file in _files_in(root / name)}
    files -= {file for name in sources if name[0] == "!" for file in _files_in(root / name[1:])}
    codes = sorted(filter(None, map(_code_of, files)))
    return hashlib.sha256(b"\0".join(codes)).hexdigest()[:10]


@cache
def commit() -> str:
    """Return the commit checked out, with "+" if Python files differ from it, or "unknown"."""
    if not (ROOT / ".git").exists():
        return "unknown"
    head, changes = (
        subprocess.check_output(["git", *command], cwd=ROOT, text=True).strip()
        for command in (["rev-parse", "--short", "HEAD"], ["status", "--porcelain", "--", "*.py"])
    )
    return head + "+" * bool(changes)


@cache
def stamp(sources: Sources) -> dict[str, str]:
    """Return what to store with a result. It is read once, so call it before measuring."""
    return {"commit": commit(), "code": code_digest(sources)}


def is_stale(stored: Mapping[str, Any], sources: Sources) -> bool:
    """Return whether a result with this stamp was made by other code than today's."""
    return stored.get("code") != stamp(sources)["code"]


def describe(results: Iterable[tuple[str, Mapping[str, Any], Sources]]) -> str:
    """Return the lines to print under a table, from each result's (label, stamp, sources)."""
    commits, total = set(), 0
    stale: dict[str, Counter[str]] = {}
    for label, stored, sources in results:
        total += 1
        made_at = stored.get("commit", "an unknown commit")
        if is_stale(stored, sources):
            stale.setdefault(made_at, Counter())[label] += 1
        else:
            commits.add(made_at)
    fresh = total - sum(labels.total() for labels in stale.values())
    lines = [f"{fresh} of {total} results are from the present code"]
    lines[0] += f", made at {', '.join(sorted(commits))}." if commits else "."
    for made_at, labels in stale.items():
        listed = ", ".join(f"{label} ({count})" for label, count in labels.items())
        lines.append(f"From OTHER CODE, made at {made_at}: {listed}.")
    return "\n".join(lines)
