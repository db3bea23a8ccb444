"""What `seqlabel check` runs: each kernel against its definition, then a few timings.

It uses the public calls alone, so it sees what a user's program would.
"""

from ._comparisons import comparisons_for
from ._judging import judge
from ._timings import races_for
