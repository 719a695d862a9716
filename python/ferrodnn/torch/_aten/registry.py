"""Which function translates which operation."""

from collections.abc import Callable
from typing import Any

Translation = Callable[..., Any]

TRANSLATIONS: dict[str, Translation] = {}
VIEWS: set[str] = set()


def translates(names: str, is_view: bool = False) -> Callable[[Translation], Translation]:
    """`names` are ATen's, with spaces between them. One without an overload stands for the default."""

    def register(translation: Translation) -> Translation:
        for name in names.split():
            full_name = f"aten.{name}" if "." in name else f"aten.{name}.default"
            TRANSLATIONS[full_name] = translation
            if is_view:
                VIEWS.add(full_name)
        return translation

    return register
