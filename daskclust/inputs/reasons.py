"""Why a cell is left out, as obs["excluded"] gives it."""

KEPT = -1
REASONS = (
    "not selected",
    "no counts",
    "empty droplet",
    "too few counts",
    "too few genes",
    "too many mitochondrial counts",
    "too many counts",
    "too many genes",
    "doublet",
)
NOT_SELECTED = REASONS[0]
DROPPED = "dropped"  # by `label`, which may add the cluster's name
