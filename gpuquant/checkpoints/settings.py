"""What a user can ask of quantize_file."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Settings:
    type: str = "qint8"
    mode: str = "SCALED"
    axis: int | Literal["auto"] | None = "auto"
    """Each index of this axis gets a range. None gives one range to the whole tensor."""
    keep: Sequence[str] = ()
    """fnmatch patterns of tensors to leave as they are. They win over `force`."""
    force: Sequence[str] = ()
    """Patterns of tensors to quantize even where that looks harmful or saves nothing."""
    format: str | None = None
    """One of `gq.formats`, in place of `type`, `mode` and `axis`."""
    block: int | None = None
    scale_rule: str | None = None
    """None chooses the format's most accurate rule."""

    @property
    def narrow_range(self) -> bool:
        # On an unsigned type, a narrow range would take away the code for zero.
        return self.mode == "SCALED" and not self.type.startswith("qu")

    @property
    def code_dtype(self) -> str:
        return self.type.removeprefix("q")
