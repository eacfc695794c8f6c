"""Confidence intervals for an accuracy."""

import math

Z_95 = 1.959964
MIN_IMAGES_WITHOUT_INTERVAL = 200


def compute_wilson_interval(fraction: float, count: float) -> list[float]:
    """Return the 95% Wilson score interval, which is valid for few images and near 0 or 1."""
    z2_over_n = Z_95**2 / count
    margin = math.sqrt(z2_over_n * fraction * (1 - fraction) + z2_over_n**2 / 4)
    center = fraction + z2_over_n / 2
    return [min(1, max(0, (center + offset) / (1 + z2_over_n))) for offset in (-margin, margin)]


def format_interval(accuracy: float, image_count: float) -> str:
    """What must follow an accuracy from few images, as in " [61%, 88%]"; otherwise nothing."""
    if image_count >= MIN_IMAGES_WITHOUT_INTERVAL:
        return ""
    return " [{:.0%}, {:.0%}]".format(*compute_wilson_interval(accuracy, image_count))


def format_accuracy(accuracy: float, image_count: float, decimals: int = 2) -> str:
    return f"{accuracy:.{decimals}%}{format_interval(accuracy, image_count)}"
