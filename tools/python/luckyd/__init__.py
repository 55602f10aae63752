"""Clients of luckyd: Sender sends frames, Watcher receives events, and Control makes requests."""

from ._connection import Curve, Event
from ._control import Control, Refused
from ._sender import Burst, NotStored, Sender
from ._watcher import Watcher

__all__ = ["Burst", "Control", "Curve", "Event", "NotStored", "Refused", "Sender", "Watcher"]
