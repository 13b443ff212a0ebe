"""Models of speech, and the rules that turn what they say into rows. All take mono samples at `RATE`.

Nothing here knows of files or the store. `annotate.speech` makes steps of these.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

RATE = 16_000

Signal: TypeAlias = NDArray[np.float32]
