"""What ORT's setup.py will ask of Python. It runs after the compile, so we read it beforehand."""

import re

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from ortpatch.source.trees import Tree
from ortpatch.support.errors import InputError


def require_python(ort: Tree, python: str) -> None:
    """CMake takes older Pythons than setup.py does, and pip would refuse the finished wheel."""
    stated = re.search(r"""python_requires\s*=\s*["']([<>=!~][<>=!~\d.*, ]+)["']""", ort.text("setup.py"))
    if stated and not SpecifierSet(stated[1]).contains(python):
        raise InputError(
            f"This ORT's setup.py allows only Python {stated[1]}, so a wheel for {python} would not install.",
            "Choose another with --python.",
        )


def requirements(ort: Tree) -> list[str]:
    """The packages that the wheel will depend on, spelt as in its metadata."""
    packages = []
    for line in ort.text("requirements.txt").splitlines():
        text = line.partition("#")[0].strip()
        if not text:
            continue
        try:
            packages.append(str(Requirement(text)))
        except InvalidRequirement:
            raise InputError(
                f"This ORT's requirements.txt has the line {text!r}, which setup.py cannot read.",
                "Write each line like numpy>=1.21.",
            ) from None
    return packages
