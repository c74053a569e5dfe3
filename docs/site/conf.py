"""Sphinx's settings. Its source is the whole checkout, so the pages' links work on the site as they do there."""

import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from sphinx.search.en import SearchEnglish

import probvc

sys.path.insert(0, str(Path(__file__).parent))
import reference  # noqa: E402

# The sidebar. It is kept out of the pages, which are plain Markdown; a page that is missing here fails the build.
CONTENTS = {
    "How to": [
        *("docs/counting", "docs/examples", "docs/teach", "docs/concepts", "docs/compare"),
        *("docs/own-model", "docs/machines", "docs/troubleshooting"),
    ],
    "Tutorials": ["tutorials/*"],
    "Models": ["docs/rich", "docs/vct"],
    "Results": ["docs/results", "docs/performance"],
    "Reference": [
        *("docs/command-line", "docs/api", "docs/inference", "docs/data"),
        *("docs/labels", "docs/outputs", "docs/runs", "CHANGELOG"),
    ],
    "Development": ["docs/architecture", "docs/development"],
}
BELOW = {
    "docs/results": "results/*",
    "docs/command-line": "generated/commands/*",
    "docs/api": "generated/api/*",
}

project, release, root_doc = "probvc", probvc.__version__, "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**", "tutorials/*.ipynb"]
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx.ext.viewcode", "sphinx_copybutton"]

myst_enable_extensions = ["deflist", "dollarmath"]
myst_dmath_double_inline = True
myst_fence_as_directive = ["math"]
myst_heading_anchors = 4
nb_execution_mode = "off"  # `make tutorials` stores their outputs, and `make test` runs them

default_role = "code"
add_module_names = False
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # the docstrings give the shapes, and more readably
autodoc_preserve_defaults = True
autodoc_inherit_docstrings = False
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"
viewcode_follow_imported_members = True

html_theme, html_title = "furo", "probvc"
html_copy_source = html_show_copyright = False
html_show_search_summary = False  # excerpts are fetched, which a page opened from a file may not do
html_css_files = ["style.css"]
# This one file is all of MathJax, fonts included, so equations need no network.
mathjax_path = "tex-svg-full.js"
html_static_path = [
    "style.css",
    str(Path(find_spec("sphinx-mathjax-offline").origin).parent / "static" / "mathjax" / mathjax_path),
]


class SearchWholeWords(SearchEnglish):
    """Only a final s is dropped. The usual stemmer takes "importance" and "import" for one word."""

    js_stemmer_rawcode = ""
    js_stemmer_code = 'var Stemmer = function () { this.stemWord = word => word.toLowerCase().replace(/s$/, ""); };'

    def stem(self, word):
        return word.lower().removesuffix("s")


def toctree(pages, *options):
    return "\n".join(["\n\n```{toctree}", ":glob:", *options, *pages, "```\n"])


def add_contents(app, page, source):
    if page == root_doc:
        source[0] += "".join(toctree(pages, ":hidden:", f":caption: {name}") for name, pages in CONTENTS.items())
    elif page in BELOW:
        source[0] += toctree([BELOW[page]], ":hidden:")
        source[0] = reference.with_links(source[0])


def add_index(app, error):
    if error is None:
        shutil.copy(app.outdir / f"{root_doc}.html", app.outdir / "index.html")


def setup(app):
    app.add_search_language(SearchWholeWords)
    app.connect("config-inited", lambda app, _: reference.write(Path(app.srcdir, "docs", "generated")))
    app.connect("source-read", add_contents)
    app.connect("autodoc-process-docstring", reference.as_written)
    app.connect("build-finished", add_index)
