"""Build hooks that make the plain and the lean install from the one `pyproject.toml` at the top of the repository.

Both are called captk, so that installing one replaces the other. The lean one's version ends in `+lean`.
"""

import re
import tomllib
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface
from hatchling.version.core import DEFAULT_PATTERN

ROOT = Path(__file__).parents[1]
SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
_UNUSED = (".pyc", ".safetensors")  # The shipped models' weights are of use only to an export.


def requirements(*groups: str) -> list[str]:
    return [line for group in groups for line in SETTINGS["dependency-groups"][group]]


class Requirements(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        if not self.config.get("lean"):
            metadata["dependencies"] = requirements(*self.config["groups"])
            return
        project, lean = SETTINGS["project"], SETTINGS["tool"]["captk"]["lean"]
        source = (ROOT / SETTINGS["tool"]["hatch"]["version"]["path"]).read_text(encoding="utf-8")
        (version,) = (found["version"] for found in re.finditer(DEFAULT_PATTERN, source, re.MULTILINE))
        extras = {name: lines for name, lines in project["optional-dependencies"].items() if name != "dev"}
        for name, groups in lean["extras"].items():
            extras[name] = [*extras.get(name, ()), *requirements(*groups)]
        metadata["version"], metadata["requires-python"] = f"{version}+lean", project["requires-python"]
        metadata["dependencies"], metadata["optional-dependencies"] = requirements(*lean["groups"]), extras


class LeanFiles(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        for package in SETTINGS["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]:
            for path in (ROOT / package).rglob("*"):
                if path.is_file() and path.suffix not in _UNUSED:
                    build_data["force_include"][str(path)] = path.relative_to((ROOT / package).parent).as_posix()
        build_data["extra_metadata"][str(ROOT / "LICENSE")] = "LICENSE"
