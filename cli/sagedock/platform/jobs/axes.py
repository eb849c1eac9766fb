"""A chart's axis: where values lie on it, and its round ticks."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

_MOST_STEPS = 6


@dataclass(frozen=True)
class Axis:
    """It counts in decimals, so that ticks are exact and no range of floats overflows."""

    low: Decimal
    high: Decimal
    ticks: Sequence[Decimal]
    is_logarithmic: bool = False

    def share(self, value: float | Decimal) -> float:
        """A value's place, from 0 to 1."""
        exact = Decimal(str(value))
        if self.is_logarithmic:
            return _logarithm(exact / self.low) / _logarithm(self.high / self.low)
        return float((exact - self.low) / (self.high - self.low))

    @property
    def labels(self) -> list[tuple[float, str]]:
        """Each tick's place and text."""
        is_plain = all(-5 < tick.adjusted() < 7 for tick in self.ticks if tick)
        return [
            (self.share(tick), format(tick.normalize(), "f" if is_plain else "e") if tick else "0")
            for tick in self.ticks
        ]


def axis_of(values: Sequence[float]) -> Axis:
    """An axis that holds these finite values, and has a tick at each end.

    It is logarithmic if they span two powers of ten, and most would otherwise lie near one end.
    """
    low, high = Decimal(str(min(values))), Decimal(str(max(values)))
    if 0 < 100 * low <= high and statistics.median_low(values) < high / 5:
        first, last = low.adjusted(), math.ceil(high.log10())
        step = math.ceil((last - first) / _MOST_STEPS)
        ticks = [Decimal(1).scaleb(power) for power in range(first, last + step, step)]
        return Axis(ticks[0], ticks[-1], ticks, is_logarithmic=True)
    if low == high:
        margin = abs(low) / 10 or 1
        low, high = low - margin, high + margin
    ticks = _round_ticks(low, high)
    return Axis(ticks[0], ticks[-1], ticks)


def axis_between(first: float, last: float, *, is_whole: bool = False) -> Axis:
    """A linear axis that ends at exactly these values."""
    low = Decimal(str(first))
    high = Decimal(str(last)) if last > first else low + 1
    ticks = [tick for tick in _round_ticks(low, high) if low <= tick <= high]
    return Axis(low, high, [tick for tick in ticks if not is_whole or tick == int(tick)])


def _round_ticks(low: Decimal, high: Decimal) -> list[Decimal]:
    """Multiples of 1, 2 or 5 times a power of ten, from at most `low` to at least `high`."""
    least = (high - low) / _MOST_STEPS
    steps = (Decimal(digit).scaleb(least.adjusted()) for digit in (1, 2, 5, 10))
    step = next(each for each in steps if each >= least)
    return [count * step for count in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _logarithm(value: Decimal) -> float:
    """To base 10. Decimal's own is exact, and too slow for every point."""
    return value.adjusted() + math.log10(value.scaleb(-value.adjusted()))
