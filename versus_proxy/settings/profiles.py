"""The profiles that need no settings file. A user's own profile of the same name wins."""

from versus_proxy.chat import Json

MANAGED_PROFILE = "managed"
MONITOR_PROFILE = "monitor"
STRICT_PROFILE = "strict"

# Large enough that a client seldom compacts, and no more than today's models are trained for.
MANAGED_WINDOW = 262144

BUILT_IN: dict[str, Json] = {
    MANAGED_PROFILE: {"client_window": MANAGED_WINDOW},
    MONITOR_PROFILE: {"client_window": None, "show_trained_length": True},
    STRICT_PROFILE: {"on_overflow": "refuse"},
}
