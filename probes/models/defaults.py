"""The defaults of the settings that decide how a model reads text. Needs no torch."""

from typing import Any

# A run does not store these at their defaults, so whatever reads a run fills them in from here.
READING_DEFAULTS: dict[str, Any] = {
    "pooling": "mean",
    "site": "block",
    "spacing": "words",
    "start_token": "auto",
}
