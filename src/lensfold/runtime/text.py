"""Numbers with their errors, as text."""

import math


def interval_parts(value: float, low: float, high: float) -> tuple[str, str, str, int]:
    """A value and its distances down and up to an interval's ends, to two digits of those, and a power of ten."""
    power = math.floor(math.log10(abs(value))) if abs(value) >= 1e6 else 0
    spread = (high - low) / 2 / 10**power
    decimals = max(1 - math.floor(math.log10(spread)), 0) if spread > 1e-9 else 2
    middle, down, up = (f"{number / 10**power:.{decimals}f}" for number in (value, value - low, high - value))
    return middle, down, up, power


def interval_text(value: float, low: float, high: float) -> str:
    """As in "3.21 (-0.12 +0.15)"."""
    if not math.isfinite(value + low + high):
        return "-"
    middle, down, up, power = interval_parts(value, low, high)
    return (f"{middle} (-{down} +{up})" if low < high else middle) + (f" e{power}" if power else "")
