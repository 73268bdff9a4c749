"""What both studies' reports are made of: a page, tables and pictures."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import jinja2
import pandas as pd

from study import __version__
from study.reporting.drawing import Picture
from study.reporting.export import to_csv, to_latex


def render(package: str, **values: Any) -> str:
    """Fills in the package's templates/page.html, which may use the shared parts.html."""
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(list(map(jinja2.PackageLoader, [package, "study.reporting"]))),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html").render(version=__version__, **values)


def report_files(
    page: str,
    methods: Iterable[str],
    tables: Mapping[str, pd.DataFrame],
    latex: Mapping[str, str],
    pictures: Mapping[str, Picture | None],
) -> dict[str, bytes]:
    """The content of a report's folder, by relative path.

    `methods` are paragraphs, and `tables` and `pictures` go by file name. `latex` names the columns
    that fit on a page, for the tables that have more.
    """
    files = {"index.html": page.encode()}
    files["methods.txt"] = "".join(f"{paragraph}\n" for paragraph in methods).encode()
    for name, table in tables.items():
        files[f"{name}.csv"] = to_csv(table).encode()
        columns = latex.get(name, "").split() or table.columns
        files[f"latex/{name}.tex"] = to_latex(table[columns]).encode()
    for name, picture in pictures.items():
        if picture:
            files |= {f"figures/{name}.png": picture.png, f"figures/{name}.pdf": picture.pdf}
    return files


def file_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", text).strip("-")[:40]
