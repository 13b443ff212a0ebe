"""Delete this package once `cli/read.py` imports these from `prep_assets.takedown.search`."""

from prep_assets.takedown.search import describe_held, taken_down_in

__all__ = ["describe_held", "taken_down_in"]
