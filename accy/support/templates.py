"""Renders the HTML templates that ship inside the package."""


def rendered(template: str, **values: object) -> str:
    # Few commands need Jinja, and all would pay for importing it.
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("accy", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"count": "{:,.0f}".format, "share": "{:.1%}".format}
    # A file's name can hold bytes that are not text.
    return environment.get_template(template).render(values).encode(errors="replace").decode()
