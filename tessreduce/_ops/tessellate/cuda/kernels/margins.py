"""Splits a padded inner axis into its middle and the `Margins` of `margins.cuh`."""

from itertools import islice
from typing import NamedTuple

from tessreduce._runtime.cuda.params import Struct

from ...axis import Axis
from ...regions import Region, regions_in_order

_NO_MARGIN = Region(0, 0, 0)


class Padding(NamedTuple):
    """Describes an axis that holds the whole source once, and one run of it on either side."""

    middle: Region
    before: Region = _NO_MARGIN
    after: Region = _NO_MARGIN

    @property
    def has_margins(self) -> bool:
        return bool(self.before.length or self.after.length)

    def constants(self, width: int) -> dict[str, int]:
        """The constants depend on the mode and the margins' widths, not on the source's size."""
        margins = self.before, self.after
        if (copies := max(margin.repeats for margin in margins)) > 1:
            return {"MARGIN_STEP": 0, "MARGIN_ELEMENTS": 2 ** min(copies, width) - 1}
        runs = [(margin.src_start, min(margin.length, width)) for margin in margins]
        used = {(start + index) % width for start, length in runs for index in range(length)}
        return {
            "MARGIN_STEP": -1 if any(margin.mirrored for margin in margins) else 1,
            "MARGIN_ELEMENTS": sum(1 << element for element in used),
        }

    def struct(self) -> Struct:
        return Struct(before=self._margin(self.before), after=self._margin(self.after))

    def _margin(self, margin: Region) -> Struct:
        start = (margin.stop - 1 if margin.mirrored else margin.start) - self.middle.start
        return Struct(
            first=margin.src_start, stop=margin.src_stop, start=start, copies=margin.repeats
        )


NO_PADDING = Padding(_NO_MARGIN)


def padding_of(axis: Axis) -> Padding | None:
    """Return None unless each margin is a single run, as it is if no wider than the source."""
    middle = Region(-axis.shift % axis.cycle if axis.is_periodic else -axis.shift, 0, axis.period)
    if axis.stretch > 1 or middle.start < 0 or middle.stop > axis.extent:
        return None
    ends = (0, middle.start), (middle.stop, axis.extent)
    before, after = ([*islice(regions_in_order(axis, *each), 2)] or [_NO_MARGIN] for each in ends)
    return Padding(middle, before[0], after[0]) if len(before) == len(after) == 1 else None
