"""The names under which plugins import what is now in `claims`."""

from probes.report.claims import ALIGNED, DECODABLE, LOW_RANK, USED, Verdict, beats_controls

__all__ = ["ALIGNED", "DECODABLE", "LOW_RANK", "USED", "Rung", "beats_controls"]

Rung = Verdict
