"""The one path from any input to checked `Data`."""
