"""Pillow's own formats, for a picture that is decoded before any plan has found room for it."""

from vlmcli.images.raster import render

__all__ = ["render"]
