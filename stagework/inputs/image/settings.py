"""The settings of an image input."""

from typing import Annotated

from pydantic import Field

from stagework.config.section import Section


class ImageOptions(Section):
    size: Annotated[int, Field(ge=4, le=4096)] | None = None
    middle_layer: bool = True
