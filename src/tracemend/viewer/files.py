"""The page's own files."""

from pathlib import Path

_FOLDER = Path(__file__).with_name("page")
POLICY = "default-src 'none'; img-src data:; base-uri 'none'; form-action 'none'"
"""For Content-Security-Policy: all that the page may load must be added to this."""


def scripts() -> dict[str, str]:
    return _texts("*.js")


def styles() -> str:
    """All style sheets as one, the shell's first."""
    return "\n".join(_texts("*.css").values())


def document(head: str) -> str:
    """`head` is the markup that brings in the styles and the scripts."""
    return (_FOLDER / "index.html").read_text("utf-8").replace("<!-- head -->", head)


def _texts(pattern: str) -> dict[str, str]:
    paths = sorted(_FOLDER.rglob(pattern), key=lambda path: (path.parent.name != "shell", path))
    return {path.relative_to(_FOLDER).as_posix(): path.read_text("utf-8") for path in paths}
