"""Publishing results, stores, references and tables: whole, or not at all."""
