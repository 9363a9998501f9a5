"""The only code that knows `distributed`."""
