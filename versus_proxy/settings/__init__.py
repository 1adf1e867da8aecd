"""Settings: what can be set, and how flags, variables and the TOML file combine."""

from versus_proxy.settings.schema import ModelSettings, Policy, Settings
from versus_proxy.settings.sources import SettingsError, load_settings

__all__ = ["ModelSettings", "Policy", "Settings", "SettingsError", "load_settings"]
