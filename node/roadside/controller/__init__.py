"""The Pattern Match Controller (Hodge, Jackson and Austin, 2011): one query, many sites, one answer."""

from roadword.node.roadside.controller.controller import Controller
from roadword.node.roadside.controller.credentials import SITES_KEY, load_access
from roadword.node.roadside.controller.site_server import serve_site

__all__ = ["SITES_KEY", "Controller", "load_access", "serve_site"]
