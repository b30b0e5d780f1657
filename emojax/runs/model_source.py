"""Computes the digest of a model's source, which distinguishes runs that have equal settings but different code.

The digest covers modules as a whole, without their comments, docstrings, formatting and locations. For a custom model,
these are the module that defines it and all modules that it imports, directly or not, except those of emojax, the
standard library and other installed packages. For a built-in model, they are the modules of `emojax.models` that its
family and its network import.
"""

import ast
import functools
import hashlib
import importlib.util
import site
import sys
from collections.abc import Callable, Iterable, Iterator
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from emojax.models.table import Model, find_model, is_custom_model

DIGEST_LENGTH = 12
SOURCE_DIGEST_KEY = "model_source"
"""The key of the digest in run.json and in the signature of a run's scores."""
RESUMED_DIGEST_SEPARATOR = "+"
"""Joins the digests of a run that was resumed with other code."""

_PACKAGE_FILE = "__init__.py"


class _ImportedDigest(NamedTuple):
    """The digest that a module's source had when it was imported with `spec`."""

    spec: ModuleSpec | None
    digest: str | None


_custom_digests: dict[str, _ImportedDigest] = {}
"""By the name of the module that defines a custom model."""


def compute_source_digest(model_name: str) -> str | None:
    """Imports a model, and returns the digest of the source that this process runs, or None if it has none.

    Args:
        model_name: A built-in model's name, or `package.module:NAME`.
    """
    model = find_model(model_name)
    if not is_custom_model(model_name):
        return _compute_built_in_digest(_get_defining_modules(model))
    # After an edit of its file, a module still runs the old code until it is reloaded, which replaces its spec.
    module = sys.modules[model_name.split(":")[0]]
    cached = _custom_digests.get(module.__name__)
    if cached is None or cached.spec is not module.__spec__:
        cached = _custom_digests[module.__name__] = _ImportedDigest(module.__spec__, _compute_custom_digest(module))
    return cached.digest


def _compute_custom_digest(module: ModuleType) -> str | None:
    module_path = Path(getattr(module, "__file__", None) or "")
    if module_path.suffix != ".py" or not module_path.is_file():  # as in a notebook
        return None
    find_path = functools.partial(_find_custom_module_path, own_package=module.__name__.split(".")[0])
    trees = _parse_with_imports({module.__name__: module_path}, find_path)
    return _hash_sources(trees.values(), _get_class_constants(module, trees[module.__name__]))


def has_source_changed(saved_digest: str | None, current_digest: str | None) -> bool:
    """Returns whether the last digest in `saved_digest` is not `current_digest`. If none was saved, any matches."""
    return saved_digest is not None and saved_digest.split(RESUMED_DIGEST_SEPARATOR)[-1] != current_digest


def _get_defining_modules(model: Model) -> tuple[str, ...]:
    """Returns the modules of a built-in model's family and network classes, and of its family on a backbone."""
    family = model.family
    definitions = [family.func, *family.keywords.values()] if isinstance(family, functools.partial) else [family]
    return tuple(definition.__module__ for definition in (*definitions, model.backbone_family) if definition)


@functools.cache
def _compute_built_in_digest(module_names: tuple[str, ...]) -> str | None:
    def find_path(name: str) -> Path | None:
        return _find_module_path(name) if name.startswith("emojax.models.") else None

    paths = {name: path for name in module_names if (path := find_path(name))}
    return _hash_sources(_parse_with_imports(paths, find_path).values(), {}) if paths else None


def _find_custom_module_path(name: str, own_package: str) -> Path | None:
    """Returns the file of the module `name` if it is the user's code. A model's own package may be installed."""
    package = name.split(".")[0]
    if package == own_package:
        return _find_module_path(name)
    if package in ("emojax", "__main__") or package in sys.stdlib_module_names:
        return None
    path = _find_module_path(name)
    site_directories = [*site.getsitepackages(), site.getusersitepackages()]
    return None if path and any(map(path.is_relative_to, site_directories)) else path


def _find_module_path(name: str) -> Path | None:
    """Returns the source file of the module `name`, if it has one. It imports nothing, not even a parent package."""
    package, *submodule_parts = name.split(".")
    spec = (
        getattr(sys.modules[package], "__spec__", None) if package in sys.modules else importlib.util.find_spec(package)
    )
    if spec is None:
        return None
    if submodule_parts:
        stems = [Path(directory, *submodule_parts) for directory in spec.submodule_search_locations or ()]
        candidates = [path for stem in stems for path in (stem / _PACKAGE_FILE, stem.with_suffix(".py"))]
    else:
        candidates = [Path(spec.origin or "")]
    return next((path for path in candidates if path.suffix == ".py" and path.is_file()), None)


def _parse_with_imports(paths: dict[str, Path], find_path: Callable[[str], Path | None]) -> dict[str, ast.Module]:
    """Parses the modules at `paths`, and recursively each import for which `find_path` returns a file."""
    trees = {}
    pending_paths = dict(paths)
    while pending_paths:
        name, path = pending_paths.popitem()
        trees[name] = ast.parse(path.read_bytes(), path)
        package = name if path.name == _PACKAGE_FILE else name.rpartition(".")[0]
        for imported_name in _iterate_imports(trees[name], package):
            if imported_name not in trees and (imported_path := find_path(imported_name)):
                pending_paths[imported_name] = imported_path
    return trees


def _iterate_imports(tree: ast.Module, package: str) -> Iterator[str]:
    """Yields each absolute name that a module of `package` imports, including names that are not modules."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            parent_name = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield parent_name
            yield from (f"{parent_name}.{alias.name}" for alias in node.names)


def _get_class_constants(module: ModuleType, tree: ast.Module) -> dict[str, float]:
    """Returns the uppercase numbers that the classes of `module` read, which may have come from the environment."""
    class_nodes = [node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]
    names = {node.id for class_node in class_nodes for node in ast.walk(class_node) if isinstance(node, ast.Name)}
    values = {name: getattr(module, name, None) for name in sorted(names) if name.isupper()}
    return {name: float(value) for name, value in values.items() if isinstance(value, int | float)}


def _hash_sources(trees: Iterable[ast.Module], constants: dict[str, float]) -> str:
    sources = sorted(_serialize_node(_DocstringRemover().visit(tree)) for tree in trees)
    return hashlib.sha256(repr((sources, constants)).encode()).hexdigest()[:DIGEST_LENGTH]


def _serialize_node(node: object) -> str:
    """Returns a syntax tree as text. That of `ast.unparse` or `ast.dump` would depend on the version of Python."""
    if isinstance(node, list):
        return f"[{','.join(map(_serialize_node, node))}]"
    if not isinstance(node, ast.AST):
        return ascii(node)
    # A newer version adds fields, which are empty in code that an older one can parse.
    fields = [f"{name}={_serialize_node(value)}" for name, value in ast.iter_fields(node) if value not in (None, [])]
    return f"{type(node).__name__}({','.join(fields)})"


class _DocstringRemover(ast.NodeTransformer):
    """Removes the statements that consist of a string."""

    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        return None if isinstance(node.value, ast.Constant) and isinstance(node.value.value, str) else node
