"""Imports run one way."""

import ast
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGES = {"sdb_sampler": "sdb_sampler", "ddbm_compat": "ddbm_compat", "benchmarks": "sdb_benchmarks"}
BASICS = ["errors", "limits", "values", "wording", "runtime"]
MATHS = ["grids", "bridges", "plan", "samplers"]
LOOP = ["scalings", "denoisers", "wrapping", "tiling", "noise", "loop", "problem", "sampling", "sharing"]
# Each part of sdb_sampler, with the parts that it may import.
ALLOWED = {
    **dict.fromkeys(BASICS, BASICS),
    **dict.fromkeys(MATHS, BASICS + MATHS),
    "images": [*BASICS, "images"],
    **dict.fromkeys(LOOP, (*BASICS, *MATHS, *LOOP, "images")),
    "pipeline": [*BASICS, *MATHS, *LOOP, "images", "pipeline"],
}


def imports():
    for folder, package in PACKAGES.items():
        for path in (ROOT / folder).rglob("*.py"):
            module = [package, *path.relative_to(ROOT / folder).with_suffix("").parts]
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
                if isinstance(node, ast.Import):
                    yield from ((module, alias.name.split(".")) for alias in node.names)
                elif isinstance(node, ast.ImportFrom):
                    base = (module[: -node.level] if node.level else []) + (node.module or "").split(".")
                    yield from ((module, [*filter(None, base), alias.name]) for alias in node.names)


IMPORTS = list(imports())


def test_each_part_of_the_sampler_imports_only_from_below():
    inner = [
        (a, b) for a, b in IMPORTS if a[0] == b[0] == "sdb_sampler" and a[1] not in ("cli", "__init__", "__main__")
    ]
    assert len(inner) > 100
    assert [(a, b) for a, b in inner if b[1] not in ALLOWED[a[1]]] == []


def test_only_commands_reach_up_or_run_a_users_code():
    for module, imported in IMPORTS:
        command = module[1] in ("cli", "__main__")
        assert imported[0] != "sdb_benchmarks" or module[0] == "sdb_benchmarks", module
        assert imported[0] != "ddbm_compat" or module[0] != "sdb_sampler" or command, module
        assert imported[1:2] != ["cli"] or command, module


def test_images_know_nothing_of_processes():
    assert [module for module, imported in IMPORTS if module[1] == "images" and "processes" in imported] == []
