"""Axes that read plainly, also where a curve is flat or a single point."""

from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from irl.evaluation.comparison import SCALED, SUCCESS

LEAST_SPAN = 0.02  # of the size of the values. Any closer, and rounding would look like change.
PADDING = 0.04


def set_progress_axis(axes: Axes) -> None:
    """For steps or seconds, which start at 0."""
    end = max(axes.dataLim.x1, 1)
    axes.set_xlim(-PADDING * end, (1 + PADDING) * end)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def set_value_axis(axes: Axes, metric: str, along: str = "y") -> None:
    """A metric that runs from 0 to 1 shows at least that range."""
    axis = axes.yaxis if along == "y" else axes.xaxis
    low, high = axis.get_data_interval()
    if metric in SCALED:
        low, high = min(low, 0), max(high, 1)
    middle = (low + high) / 2
    reach = (0.5 + PADDING) * (max(high - low, LEAST_SPAN * abs(middle)) or 1)
    axes.set(**{f"{along}lim": (middle - reach, middle + reach)})
    if metric == SUCCESS:
        axis.set_major_formatter(PercentFormatter(1))
    else:
        axes.ticklabel_format(axis="y" if along == "y" else "x", useOffset=False)
