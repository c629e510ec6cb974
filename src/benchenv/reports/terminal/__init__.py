"""What is shown in a terminal, during and after a run."""

from typing import IO

from rich.console import Console
from rich.text import Text

from benchenv.wording import printable

WIDTH = 120
_ANY_WIDTH = 100_000  # in a pipe or a file, a name that is folded cannot be searched for


class Terminal(Console):
    """Writes to a file, or else to standard output. It never reads text as markup."""

    def __init__(self, file: IO[str] | None = None) -> None:
        super().__init__(file=file, markup=False, highlight=False, emoji=False)
        self.width = min(WIDTH, self.width) if self.is_terminal else _ANY_WIDTH

    def show(self, text: str, style: str = "") -> None:
        """Prints one line. It is not wrapped, so that paths and commands can be copied."""
        if self.is_terminal:
            self.print(Text(printable(text), style), soft_wrap=True)
        else:
            print(printable(text), file=self.file, flush=True)  # ten times as fast as rich
