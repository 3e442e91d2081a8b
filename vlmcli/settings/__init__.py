"""What the user can set, and where it comes from: flags, variables, the config file, recipes and named prompts."""

from vlmcli.settings.declarations import (
    BINDING_SETTINGS,
    DECLARATIONS,
    DEFAULT_MAX_TOKENS,
    DEFAULT_SEQUENCES,
    MAX_PARALLEL,
    QUESTION_SETTINGS,
    SETTING_NAMES,
    SHAPING,
    Declaration,
    Settings,
    setting_name,
)

__all__ = [
    "BINDING_SETTINGS",
    "DECLARATIONS",
    "DEFAULT_MAX_TOKENS",
    "DEFAULT_SEQUENCES",
    "MAX_PARALLEL",
    "QUESTION_SETTINGS",
    "SETTING_NAMES",
    "SHAPING",
    "Declaration",
    "Settings",
    "setting_name",
]
