"""Which function translates which operation."""

from collections.abc import Callable
from typing import Any

Translation = Callable[..., Any]

TRANSLATIONS: dict[str, Translation] = {}
VIEWS: set[str] = set()


def translates(names: str, is_view: bool = False) -> Callable[[Translation], Translation]:
    """`names` are ATen's, with spaces between them. One without an overload stands for the default.

    An operation of another library is written `library::name`.
    """

    def register(translation: Translation) -> Translation:
        for name in names.split():
            library, _, name = name.rpartition("::")
            full_name = f"{library or 'aten'}.{name}{'' if '.' in name else '.default'}"
            TRANSLATIONS[full_name] = translation
            if is_view:
                VIEWS.add(full_name)
        return translation

    return register
