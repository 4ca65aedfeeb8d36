"""What normal theory says of the margin of a plot that is many images large."""

from scipy import stats


def normal_margin(bias, variance, correlation, size, images, level=0.9):
    """Return the margin that holds the mean error of `size` images at that level.

    One image's error has that `bias` and `variance`, of which the share `correlation` persists
    over a plot. Only so many `images` have measured them, so the bias is not known exactly.
    """
    share = correlation + (1 - correlation) / size + (1 - 1 / size) / images
    spread, tail = (share * variance) ** 0.5, (1 + level) / 2
    student = stats.t.ppf(tail, images - 1) / stats.norm.ppf(tail)
    return student * stats.foldnorm.ppf(level, abs(bias) / spread, scale=spread)
