"""The one table of what NCCL, torch, CUDA and the launchers print, and what each message means.

`table` loads the rows, `matching` finds them in a line, and `classify` names the cause in a rank's lines.
"""

from ringdoctor.messages.kinds import DESCRIPTIVE, LAST_RESORT, Kind
from ringdoctor.messages.matching import candidates, matches, recognise
from ringdoctor.messages.table import Message, every

__all__ = ["DESCRIPTIVE", "LAST_RESORT", "Kind", "Message", "candidates", "every", "matches", "recognise"]
