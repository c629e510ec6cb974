"""What a run tells its reader beside its figures."""

from typing import Literal, NamedTuple

# A caveat limits what the exit code means, so the run's last line repeats it.
Severity = Literal["info", "caveat"]


class Note(NamedTuple):
    """Programs act on the code and the severity, so the text can be reworded freely."""

    code: str
    severity: Severity
    text: str
