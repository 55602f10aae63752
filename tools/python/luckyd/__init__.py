"""
Frame selection for telescopes.

Sender, Watcher and Control are clients of a running luckyd. rank, stack, reconstruct and denoise
work on arrays without one, and Archive reads what it has stored; these need the C library.
"""

from ._archive import Archive, StoredBurst
from ._arrays import denoise, rank, reconstruct, stack
from ._connection import Curve, Event
from ._control import Control, Refused
from ._sender import Burst, NotStored, Sender
from ._watcher import Watcher

__all__ = [
    "Archive",
    "Burst",
    "Control",
    "Curve",
    "Event",
    "NotStored",
    "Refused",
    "Sender",
    "StoredBurst",
    "Watcher",
    "denoise",
    "rank",
    "reconstruct",
    "stack",
]
