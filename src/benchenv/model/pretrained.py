"""A pretrained model on the Hugging Face hub, as a scenario names it."""

from msgspec import Struct

DEFAULT_REVISION = "main"


class HubModel(Struct, frozen=True):
    name: str
    revision: str = DEFAULT_REVISION
    files: tuple[str, ...] = ()  # patterns. If empty, those that PyTorch needs

    @property
    def label(self) -> str:
        """Its key in a journal, a baseline and results.json."""
        return self.name if self.revision == DEFAULT_REVISION else f"{self.name}@{self.revision}"
