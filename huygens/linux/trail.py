"""The probe thread's conversion of stamps to oscillator time, for records that were made elsewhere."""

from huygens.core.arrays import Ints
from huygens.linux import _native


class Trail:
    def __init__(self) -> None:
        self._state = bytearray(_native.TRAIL_SIZE)

    def convert(self, words: Ints) -> None:
        """Changes whole rounds of records, a row each, in place."""
        _native.records_to_raw(self._state, words.data)
