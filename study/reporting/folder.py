"""Writes a report's files, replacing an earlier report and nothing else."""

from collections.abc import Collection, Mapping
from pathlib import Path

from study.errors import InputError
from study.records.files import write_atomically
from study.records.manifest import run_folder

_LISTING = ".report-files"


def write_report_files(folder: Path, files: Mapping[str, bytes], inputs: Collection[Path]) -> None:
    """Writes `files`, which maps relative paths to content, and removes an earlier report's rest.

    A hidden listing records which files are a report's. If any other file, or one of `inputs`,
    would be overwritten, it raises InputError before writing anything.
    """
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --out a folder.")
    listing = folder / _LISTING
    listed = set(listing.read_text("utf-8", "replace").splitlines()) if listing.exists() else set()
    # A run's own report is ours, even if its listing is lost.
    if folder.name == "report" and run_folder(folder.parent):
        listed = {name for name in listed if name.isprintable()} | set(files)
    # Only what is really below the folder, whatever the listing says.
    earlier = {name for name in listed if folder.resolve() in (folder / name).resolve().parents}
    protected = {path.resolve() for path in inputs}
    for name in sorted(earlier | set(files)):
        path = folder / name
        if path.exists() and (name not in earlier or path.resolve() in protected):
            raise InputError(f"The report would overwrite {path}. Give another --out.")
    write_atomically(listing, "\n".join(sorted(earlier | set(files))).encode())
    for name, content in files.items():
        write_atomically(folder / name, content)
    for name in earlier - set(files):
        (folder / name).unlink(missing_ok=True)
    write_atomically(listing, "\n".join(sorted(files)).encode())
