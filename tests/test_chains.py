"""Random chains of commands against a plain pandas model of what each cell is called.

The model takes from the product only what it cannot know: how new clusters divide their cells, and
which label a mapped cell got. What a name, a drop or a new order then does is its own.
"""

import os
import re
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from support import stored, texts

import daskclust as dc

pytestmark = pytest.mark.slow
STEPS = 14
WORDS = ["T", "B", "NK", "DC", "Mono", "=Mast"]


class Chain:
    def __init__(self, seed):
        self.rng, self.files, self.done = np.random.default_rng(seed), 0, Counter()
        cells = dc.simulate(750, genes=200, types=6, seed=seed)[self.rng.permutation(750)]
        for number, name in enumerate(["a", "b", "later"]):
            sample = cells[250 * number : 250 * (number + 1)].copy()
            sample.obs_names = [f"AAAC{n}" for n in range(250)]
            sample.write_h5ad(f"{name}.h5ad")
        # `name` is None for a cell that shows its cluster's number; left-out cells have no row.
        self.model = pd.DataFrame(
            {"name": None}, [f"AAAC{n}-{name}" for name in "ab" for n in range(250)]
        )
        self.path, self.saved, self.mapped = ["a.h5ad", "b.h5ad"], [], None
        self.qc()

    def new_file(self):
        self.files += 1
        return f"{self.files}.h5ad" if self.rng.random() < 0.7 else f"{self.files}.zarr"

    def apply(self, function, **options):
        output = self.new_file()
        function(self.path, output=output, quiet=True, **options)
        self.path = output
        obs = stored(output).obs
        return obs[obs["excluded"].isna()]

    def some(self, values, most):
        values = sorted({value for value in values if pd.notna(value)})
        return list(self.rng.permutation(values)[: self.rng.integers(1, most + 1)])

    def shown(self):
        return self.model["name"].fillna(self.model["cluster"])

    def check(self):
        obs = stored(self.path).obs
        obs = obs[obs["excluded"].isna()]
        assert sorted(obs.index) == sorted(self.model.index)
        obs = obs.loc[self.model.index]
        assert texts(obs["cluster"]) == list(self.model["cluster"])
        # A converted atlas has the input's cell_type too, until `label` writes its own.
        is_named = "labelling" in stored(self.path).uns["daskclust"]
        assert texts(obs["cell_type" if is_named else "cluster"]) == list(self.shown())

    # ---- the steps

    def qc(self):
        obs = self.apply(dc.qc, doublets=False, min_counts=int(self.rng.integers(700, 900)))
        assert obs.index.isin(self.model.index).all()
        self.model = self.model.loc[obs.index]
        self.cluster()

    def cluster(self):
        obs = self.apply(dc.cluster, k=int(self.rng.integers(4, 8)), seed=self.files)
        self.model = self.model.assign(name=None, cluster=obs["cluster"].astype(object))
        self.numbers, self.space = set(self.model["cluster"]), self.files

    def cut(self):
        count = int(self.rng.integers(3, 9))
        self.model["cluster"] = self.apply(dc.cut, k=count)["cluster"].astype(object)
        self.numbers = set(self.model["cluster"])
        assert len(self.numbers) == count

    def split(self):
        key, values = ("cluster", self.some(self.model["cluster"], 2))
        chosen, count = self.model["cluster"].isin(values), int(self.rng.integers(2, 4))
        new = self.apply(dc.split, where={key: values}, k=count)["cluster"].astype(object)
        self.model.loc[chosen, "cluster"] = new
        numbers = set(self.model["cluster"][chosen])
        assert len(numbers) == count and not numbers & self.numbers
        self.numbers |= numbers

    def name_clusters(self):
        names = {x: str(self.rng.choice([*WORDS, ""])) for x in self.some(self.model["cluster"], 4)}
        self.apply(dc.label, names=names)
        for cluster, name in names.items():
            self.give(self.model.index[self.model["cluster"] == cluster], name)

    def give(self, cells, name):
        if name or self.shown()[cells].nunique() == 1:
            self.model.loc[cells, "name"] = name or None

    def rename(self):
        names = {x: str(self.rng.choice(WORDS)) for x in self.some(self.model["name"], 2)}
        if names:
            self.apply(dc.label, names=names)
            self.model["name"] = [names.get(name, name) for name in self.model["name"]]

    def save_names(self):
        table = dc.suggest(self.path, marker_sets={"a": ["gene1"]}, quiet=True)
        table = table[table["cluster"].isin(self.some(self.model["cluster"], 2))]
        table = table.assign(name=[f"saved {self.files}.{n}" for n in range(len(table))])
        cells = [self.model.index[self.model["cluster"] == x] for x in table["cluster"]]
        self.saved.append((table, cells))

    def use_saved_names(self):
        """However long ago they were saved, they name those cells and no others."""
        table, members = self.saved.pop(self.rng.integers(len(self.saved)))
        self.apply(dc.label, names=table)
        for name, cells in zip(table["name"], members):
            self.give(cells.intersection(self.model.index), name)

    def drop(self):
        (group,) = self.some(self.shown() if self.rng.random() < 0.5 else self.model["cluster"], 1)
        gone = self.model["cluster" if group.isdigit() else "name"] == group
        if (~gone).sum() > 150:
            self.apply(dc.label, drop=[group])
            self.model = self.model[~gone].copy()

    def reorder(self):
        result = stored(self.path)
        result[self.rng.permutation(result.n_obs)].copy().write_h5ad(
            path := f"sorted-{self.new_file()}.h5ad"
        )
        self.path = path

    def convert(self):
        dc.convert(self.path, path := self.new_file(), quiet=True)
        self.path = path

    def map(self):
        is_named = self.model["name"].notna().any()
        labels = self.shown() if is_named else self.model["cluster"]
        if labels.nunique() > 1:
            key = "cell_type" if is_named else "cluster"
            mapped = dc.map_to_reference("later.h5ad", reference=self.path, labels=key, quiet=True)
            self.mapped = mapped, labels.copy(), self.space

    def join(self):
        """A mapped cell is called what the cells of its label are called now."""
        mapped, then, space = self.mapped
        dc.convert([self.path, mapped], path := self.new_file(), quiet=True)
        assert space == self.space
        obs, uns = stored(path).obs, stored(path).uns["daskclust"]
        key = "cell_type" if "labelling" in uns else "cluster"
        found = obs[key][obs["source"] == "later"]
        now = self.shown().groupby(then).unique().to_dict() | {"unassigned": ["unassigned"]}
        expected = [now[label] for label in mapped.labels if label in now]
        assert [[name] for name in texts(found)] == list(map(list, expected))


WEIGHTS = {
    "qc": 1, "cluster": 1, "cut": 3, "split": 4, "name_clusters": 6, "rename": 3, "save_names": 4,
    "use_saved_names": 5, "drop": 3, "reorder": 3, "convert": 1, "map": 3, "join": 5,
}  # fmt: skip
# The only steps that may be refused, and the causes that each may give.
CAUSES = {
    "use_saved_names": "another clustering|has been split",
    "join": "another clustering|divided since",
    "cut": "no cluster tree",
}


def run_chain(seed):
    os.mkdir(folder := f"chain-{seed}")
    os.chdir(folder)
    chain = Chain(seed)
    for _ in range(STEPS):
        idle = {"use_saved_names": not chain.saved, "join": not chain.mapped}
        odds = np.array([0 if idle.get(step) else weight for step, weight in WEIGHTS.items()])
        step = str(chain.rng.choice(list(WEIGHTS), p=odds / odds.sum()))
        try:
            getattr(chain, step)()
        except dc.InputError as error:
            assert re.search(CAUSES.get(step, "^$"), str(error)), f"{step}: {error}"
            chain.done["refused"] += 1
        else:
            chain.done[step] += 1
        chain.check()
    os.chdir("..")
    return chain.done


@pytest.mark.parametrize("seeds", [range(5), range(5, 10)])
def test_every_cell_has_the_models_name(seeds):
    done = sum(map(run_chain, seeds), Counter())
    assert done["use_saved_names"] and done["join"] and done["refused"] < STEPS
