"""A figure that can be handed to a user. Importing this imports matplotlib."""

import io
from typing import Any

from matplotlib.figure import Figure

from probes.figures.style import styled


class StyledFigure(Figure):
    """Matplotlib makes ticks and embeds fonts only when it draws, from the settings of the time."""

    def draw(self, renderer: Any) -> None:
        with styled():
            super().draw(renderer)

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with styled():
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        """A notebook shows it even if pyplot was never imported."""
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=150)
        return image.getvalue()
