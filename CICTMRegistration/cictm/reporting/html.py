"""Filling in the HTML pages. Whatever is put into one stays text."""

from typing import Any

import jinja2

_PAGES = jinja2.Environment(
    loader=jinja2.PackageLoader("cictm.reporting"), autoescape=True, undefined=jinja2.StrictUndefined
)


def render(page: str, **content: Any) -> str:
    """The HTML of a `page` in templates/. One that extends base.html needs a `headline`."""
    return _PAGES.get_template(page).render(**content)
