"""The default method: a tree of embeddings, with SHARP's blocks inside its lineages."""
