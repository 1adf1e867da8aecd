"""The logger that `create_app` takes."""

from versus_proxy.status.log import make_logger

__all__ = ["make_logger"]
