"""Keep a released import path working: `probes.data.encoders.base` is `probes.models.base`."""

import sys

from probes.models import base

__path__: list[str] = []
sys.modules[f"{__name__}.base"] = base
