"""UTC as another time daemon wants it: with a warning of a leap second, and without mesh time's smear."""

from typing import NamedTuple

from huygens.core.clock.segment import Segment
from huygens.core.protocol.messages import Target


class Utc(NamedTuple):
    ns: int
    bound_ns: int | None
    leap: int  # 1 if a second is inserted at the coming midnight, -1 if one is deleted


def unsmeared(segment: Segment, target: Target, raw_ns: int) -> Utc | None:
    """`segment` is the one made from `target`. None while the references take a leap."""
    ns, bound_ns, leap = segment.ns_at(raw_ns), segment.utc_bound_at(raw_ns), target.leap
    if not leap:
        return Utc(ns, bound_ns, 0)
    if not leap.smear:
        return None
    if bound_ns is None or leap.margin_ns is None or target.utc_margin_ns is None:
        return Utc(leap.smear.at(ns), None, leap.sign)
    smeared_ns = leap.smear.at(ns) - ns - (leap.smear.ns - leap.smear.raw_ns)  # since the solution
    return Utc(
        leap.smear.at(ns), bound_ns - target.utc_margin_ns + leap.margin_ns + abs(smeared_ns), leap.sign
    )
