"""Pillow's own formats, for a picture that is decoded before any plan has found room for it."""

from vlmcli.images.raster.decode import render

__all__ = ["render"]
