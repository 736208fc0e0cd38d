"""The manual as a site: `make docs`."""

import rankfold

project = html_title = "rankfold"
release = rankfold.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "numpydoc"]
exclude_patterns = templates_path = ["_templates"]
myst_heading_anchors = 3
default_role = "literal"
# A quoted word in a docstring is a value to be typed.
smartquotes = False

# What comes from scikit-learn's base classes is documented there, in its own markup.
_routed = ("fit", "partial_fit", "transform", "inverse_transform", "score")
autodoc_default_options = {
    "members": True,
    "inherited-members": "BaseEstimator, _MetadataRequester, object, tuple",
    "exclude-members": ", ".join(["set_output", *(f"set_{name}_request" for name in _routed)]),
}
autodoc_typehints = "none"
numpydoc_show_class_members = False

html_theme = "furo"
html_show_copyright = False
html_copy_source = False
