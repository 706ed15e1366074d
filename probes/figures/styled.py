"""A figure that keeps our style after it is handed to a user. Importing this imports matplotlib."""

import io
from typing import Any

from matplotlib.figure import Figure

from probes.figures.theme import styled


class StyledFigure(Figure):
    """Applies our settings whenever it is drawn, which is when ticks and fonts are chosen."""

    def draw(self, renderer: Any) -> None:
        """Draw the figure under our settings."""
        with styled():
            super().draw(renderer)

    def savefig(self, *arguments: Any, **options: Any) -> None:
        """Save the figure under our settings."""
        with styled():
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        """Let a notebook show the figure even if pyplot was never imported."""
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=150)
        return image.getvalue()
