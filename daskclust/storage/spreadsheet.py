"""Result tables as CSV."""

import re

import numpy as np
import pandas as pd

from daskclust.storage.output import Output

_FORMULA = re.compile(r"(?![-+]?\d+(\.\d+)?$)[=+\-@\t\r]")


def write_csv(table: pd.DataFrame, output: Output) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    import pyarrow
    from pyarrow import csv

    columns = {}
    for name, values in table.items():
        if values.dtype.kind in "iufb":
            columns[name] = pyarrow.array(values)
        else:
            labels = pd.Categorical(values)
            texts = [f"'{x}" if _FORMULA.match(x) else x for x in map(str, labels.categories)]
            columns[name] = pyarrow.array(texts, pyarrow.string()).take(np.asarray(labels.codes))
    with output.file() as path, open(path, "wb") as file:
        file.write(",".join(map(str, table.columns)).encode() + b"\n")
        csv.write_csv(pyarrow.table(columns), file, csv.WriteOptions(include_header=False))
