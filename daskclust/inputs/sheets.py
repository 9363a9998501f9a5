"""Small tables that people write or save from a spreadsheet: names, marker sets, sample sheets."""

import csv
import io
import itertools
import os
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd

from daskclust.engine.storage.failures import reading
from daskclust.engine.storage.location import Location
from daskclust.errors import InputError, listing
from daskclust.inputs.delimiters import delimiter_of, fields_of

SHEET_DELIMITERS = "\t,;|"  # Names have spaces in them.
HEAD_LINES = 30
MOST_IDS = 100  # More distinct numbers than this are measures, unless two mean the same.
_ESCAPED_FORMULA = re.compile(r"^'(?=[=+\-@])")
_COMMENT = re.compile(r'"?#[#\s]')  # A title may begin with #, as in #barcode.
_MISSING = ("", "NA", "N/A", "NaN", "nan", "<NA>")
_NUMBER = r"[-+]?(0|[1-9]\d*)?([.,]\d+)?([eE][-+]?\d+)?(?<=\d)"
_THOUSANDS = r"[1-9]\d{0,2},\d{3}"
_BEYOND_FLOATS = r"[-+]?\d{16,}"
_ONLY_IN_MEASURES = r"[-+]|^0?\.|\.\d{4}"  # These are a sign, a value under 1, or many decimals.
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")


@contextmanager
def open_text(location: Location) -> Iterator[Any]:
    with reading(location), location.unpacked(text=True) as file:
        try:
            yield file
        except UnicodeError:
            raise InputError(f"{location} is not UTF-8 text. Save it as CSV UTF-8.") from None


def _workbook_as_text(location: Location) -> str:
    with reading(location):
        sheets = pd.read_excel(
            io.BytesIO(location.read()), None, header=None, dtype=str, keep_default_na=False,
            engine="openpyxl",
        )  # fmt: skip
    filled = {name: sheet for name, sheet in sheets.items() if not sheet.empty}
    if len(filled) != 1:
        raise InputError(
            f"{location} must have one sheet with anything in it, and has {listing(filled)}. Save "
            "the one that you mean as a file of its own."
        )
    sheet = filled.popitem()[1].replace(r"[\r\n\t]+", " ", regex=True)
    return str(sheet.to_csv(sep="\t", header=False, index=False))


def _lines_of(location: Location) -> io.StringIO:
    """Read a sheet whole, since a pipe can be read only once."""
    name = location.name.lower()
    if name.endswith((".xls", ".ods")):
        raise InputError(f"{location} is a workbook of another kind. Save it as .xlsx or CSV.")
    if name.endswith(".xlsx"):
        return io.StringIO(_workbook_as_text(location), None)
    with open_text(location) as file:
        return io.StringIO(file.read())


def title_words(title: object) -> list[str]:
    """Return the words of a title such as cellName or gene_ids, in lower case and the singular."""
    return [word.lower().removesuffix("s") for word in _WORD.findall(str(title))]


def as_texts(table: pd.DataFrame) -> pd.DataFrame:
    return table.astype(object).where(table.notna(), "").astype(str)


def read_rows(location: Location, delimiters: str = SHEET_DELIMITERS) -> list[list[str]]:
    """Return the fields of each line that has any, for a list that may have no header."""
    lines = [x.partition(" # ")[0] for x in _lines_of(location) if not _COMMENT.match(x)]
    rows = (fields_of(line, delimiter_of(line, delimiters)) for line in lines)
    return [row for row in rows if any(row)]


def read_sheet(
    location: Location, rank_as_header: Callable[[list[str]], int], need: str
) -> pd.DataFrame:
    """Return all of it as stripped text, below the first of the lines that rank highest.

    A header ranks above 0, and `need` says what it has. `attrs["below_comment"]` says whether the
    line before it is a comment, as some programs write their header.
    """
    content = _lines_of(location)
    head = list(itertools.islice(content, HEAD_LINES))
    content.seek(0)
    delimiters = [delimiter_of(line, SHEET_DELIMITERS) for line in head]
    fields = list(map(fields_of, head, delimiters))
    ranks = [
        0 if _COMMENT.match(line) or not any(own) else rank_as_header(own)
        for line, own in zip(head, fields)
    ]
    if not any(ranks):
        first = listing([line.strip()[:60] for line in head[:1]])
        raise InputError(f"{location} needs a header line with {need}. Its first line is {first}.")
    number = ranks.index(max(ranks))
    header = fields[number]
    delimiter = delimiters[number]
    if twice := [name for name in header if name and header.count(name) > 1]:
        raise InputError(f"{location} has the column {twice[0]!r} twice. Keep one.")
    # R writes no title for its row names.
    first_row = next(csv.reader(head[number + 1 :], delimiter=delimiter), [])
    if len(first_row) == len(header) + 1 and first_row[-1].strip():
        header.insert(0, "")
    try:
        # A row that is too long is refused below.
        with warnings.catch_warnings(action="ignore", category=pd.errors.ParserWarning):
            table = pd.read_csv(
                content, sep=delimiter, header=None, skiprows=number + 1, index_col=False,
                names=range(len(header) + 1), dtype=str, keep_default_na=False,
                skipinitialspace=True,
            )  # fmt: skip
    except pd.errors.ParserError as error:
        raise InputError(f"Cannot read {location} ({str(error).strip()}).") from None
    table = table.fillna("").apply(lambda column: column.str.strip())
    if (extra := table.pop(len(header))).any():
        raise InputError(
            f"A row of {location} has more fields than its header: {extra[extra != ''].iloc[0]!r}. "
            f"Put text with a {delimiter!r} in it between double quotes."
        )
    table = table[(table != "").any(axis=1)].reset_index(drop=True)
    table = table.apply(lambda column: column.str.replace(_ESCAPED_FORMULA, "", regex=True))
    table.columns = pd.Index(header)
    table.attrs["below_comment"] = bool(number and _COMMENT.match(head[number - 1]))
    return table.loc[:, [bool(name) or n == 0 for n, name in enumerate(header)]]


def read_columns(given: Any, *columns: str, optional: tuple[str, ...] = ()) -> pd.DataFrame:
    """Return these columns, in any case, of a file or a DataFrame."""
    need = f"the columns {' and '.join(columns)}"

    def is_header(names: Any) -> bool:
        return set(columns) <= {str(name).lower() for name in names}

    if isinstance(given, pd.DataFrame):
        if not is_header(given.columns):
            raise InputError(f"The table needs {need}. It has {listing(given.columns)}.")
        table = as_texts(given)
    elif isinstance(given, str | os.PathLike):
        table = read_sheet(Location.of(given), is_header, need)
    else:
        raise InputError(f"Give a mapping, or a CSV file or DataFrame with {need}.")
    table = table.rename(columns=lambda name: str(name).lower())
    return table[[*columns, *(name for name in optional if name in table)]]


def typed(texts: pd.Series) -> Any:
    """Return a column as truth values or numbers if all are, and otherwise as categories."""
    given = texts.where(~texts.isin(_MISSING))
    distinct = pd.Series(given.dropna().unique(), dtype=object)
    if len(distinct) and distinct.str.lower().isin(["true", "false"]).all():
        return pd.array(given.str.lower().map({"true": True, "false": False}), "boolean")
    if len(distinct) and _are_numbers(distinct):
        return pd.to_numeric(given.str.replace(",", ".")).to_numpy()
    return pd.Categorical(given)


def _are_numbers(distinct: pd.Series) -> bool:
    """Ids such as 007, 1E5 and 1.10 would not be written back as they were, and so are none."""
    if not distinct.str.fullmatch(_NUMBER).all() or distinct.str.fullmatch(_THOUSANDS).any():
        return False
    if all(distinct.str.contains(mark, regex=False).any() for mark in ",."):
        return False  # One of the two separates thousands.
    if distinct.str.fullmatch(_BEYOND_FLOATS).any():
        return False
    texts = distinct.str.replace(",", ".")
    if texts.str.contains(_ONLY_IN_MEASURES).any():
        return True
    numbers = texts.astype(float)
    as_written = numbers.astype(str).str.removesuffix(".0") == texts.str.removesuffix(".0")
    return bool(as_written.all() or (numbers.is_unique and len(numbers) > MOST_IDS))
