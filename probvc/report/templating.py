"""The pages' Jinja templates."""

import jinja2

from probvc.report.command import as_value, quoted
from probvc.report.embedding import data_url


def template(name: str) -> jinja2.Template:
    """It escapes every name that it is given."""
    pages = jinja2.PackageLoader("probvc.report")
    environment = jinja2.Environment(loader=pages, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["url"] = data_url
    environment.filters["word"] = lambda name: quoted([as_value(str(name))])
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template(name)
