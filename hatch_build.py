"""Puts the page in every wheel, sdist and editable install."""

import runpy
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

page = runpy.run_path(str(Path(__file__).parent / "web" / "build.py"))


class PageHook(BuildHookInterface):
    def dependencies(self) -> list[str]:
        return [] if page["is_fresh"]() or page["has_suitable_node"]() else ["py-rattler>=0.30"]

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        page["build"]()
        build_data["artifacts"].append("/extender/server/page/")
