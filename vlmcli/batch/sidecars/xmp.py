"""A caption and keywords in XMP sidecars, where photo managers look for them."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any
from xml.dom import minidom
from xml.parsers.expat import ExpatError

from vlmcli.batch.inputs.entries import Entries
from vlmcli.batch.results.rows import Fields
from vlmcli.batch.results.writing import replacing
from vlmcli.batch.sidecars.names import ShortNames
from vlmcli.batch.sidecars.writer import Sidecars
from vlmcli.errors import InputError

_RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
_DC = "http://purl.org/dc/elements/1.1/"
_OWN = "urn:vlmcli:xmp:1:"
_XMLNS = "http://www.w3.org/2000/xmlns/"
_ADDED = "AddedKeywords"  # As JSON. It marks the image as done, and tells our keywords from the user's.
_PREFIXES = {_RDF: "rdf", _DC: "dc", _OWN: "vlmcli"}
_EMPTY = f'<x:xmpmeta xmlns:x="adobe:ns:meta/">\n<rdf:RDF xmlns:rdf="{_RDF}">\n</rdf:RDF>\n</x:xmpmeta>'.encode()
_MOST_BYTES = 16 << 20
_NOT_XML = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")
# minidom would write these bare, which makes them spaces in an attribute. No XML file can hold their stand-ins.
_TO_STAND_INS = str.maketrans("\t\n", "\x01\x02")
_TO_REFERENCES = str.maketrans({"\x01": "&#x9;", "\x02": "&#xA;", "\r": "&#xD;"})
_DEFAULT_LANGUAGE = "x-default"


class XmpSidecars(Sidecars):
    """`a.jpg.xmp`, or for Lightroom `a.xmp`. The user's own caption stays unless it is to be replaced."""

    def __init__(self, entries: Entries, lightroom: bool = False) -> None:
        super().__init__(entries)
        self._short_name = ShortNames(entries, ".xmp", raw_first=True) if lightroom else None

    def path_of(self, image: str, page: int | None = None, pages: int = 0) -> str:
        return self._short_name(image) if self._short_name else f"{image}.xmp"

    def is_written(self, image: str, page: int | None = None, pages: int = 0) -> bool:
        with suppress(InputError):
            packet = Packet(self.path_of(image))
            return packet.added is not None and packet.caption is not None
        return False

    def why_unwritable(self, image: str, page: int | None = None, pages: int = 0) -> InputError | None:
        try:
            Packet(self.path_of(image))
        except InputError as error:
            return InputError(str(error))
        return super().why_unwritable(image)

    def write(self, fields: Fields, *, replace: bool) -> bool:
        packet = Packet(self.path_for(fields))
        takes_caption = replace or not packet.caption
        if takes_caption:
            packet.set_caption(_caption_of(fields))
        packet.set_added(fields["data"]["keywords"])
        packet.save()
        return takes_caption

    def withdraw(self, fields: Fields) -> None:
        with suppress(InputError):
            packet = Packet(self.path_for(fields))
            if packet.added is not None:
                if packet.caption == _caption_of(fields):
                    packet.set_caption("")
                packet.set_added(None)
                packet.save()


def _caption_of(fields: Fields) -> str:
    return _NOT_XML.sub(" ", fields["text"]).strip()


class Packet:
    """An XMP file as a tree that keeps its other properties, prefixes and comments."""

    def __init__(self, path: str) -> None:
        self._path = path
        try:
            document = minidom.parseString(_content_of(path) or _EMPTY)
        except OSError as error:
            raise self._refusal((error.strerror or str(error)).lower()) from None
        except (ExpatError, LookupError, ValueError) as error:
            raise self._refusal(f"it is not valid XML ({error})") from None
        self._document: Any = document
        try:
            roots = list(self._document.getElementsByTagNameNS(_RDF, "RDF"))
        except RecursionError:
            roots = []
        if not roots or self._document.doctype:
            raise self._refusal("it is not XMP")
        self._root = roots[0]

    @property
    def caption(self) -> str | None:
        item = self._caption_item()
        return self._attribute(_DC, "description") if item is None else _text_of(item)

    @property
    def added(self) -> list[str] | None:
        element = self._property(_OWN, _ADDED)
        with suppress(ValueError, TypeError):
            return list(map(str, json.loads(_text_of(element) if element else self._attribute(_OWN, _ADDED) or "")))
        return None

    def set_caption(self, text: str) -> None:
        """Captions in other languages stay."""
        array, item = self._array("description", "Alt"), self._caption_item()
        if item is None:
            item = array.insertBefore(self._element(array, _RDF, "li"), array.firstChild)
            item.setAttribute("xml:lang", _DEFAULT_LANGUAGE)
        self._set_text(item, text)

    def set_added(self, keywords: Iterable[str] | None) -> None:
        """In place of those that an earlier run added. `None` also removes the mark."""
        array, earlier = self._array("subject", "Bag"), self.added or ()
        for item in list(_children(array, _RDF, "li")):
            if _text_of(item) in earlier:
                array.removeChild(item)
        present = {_text_of(item).casefold() for item in _children(array, _RDF, "li")}
        new = [word for word in (_NOT_XML.sub(" ", word) for word in keywords or ()) if word.casefold() not in present]
        for word in new:
            self._set_text(array.appendChild(self._element(array, _RDF, "li")), word)
        self._remove(_OWN, _ADDED)
        if keywords is not None:
            self._set_text(self._add_property(_OWN, _ADDED), json.dumps(new, ensure_ascii=False))

    def save(self) -> None:
        for element in self._document.getElementsByTagName("*"):
            for attribute in element.attributes.values():
                attribute.value = attribute.value.translate(_TO_STAND_INS)
        # Node by node, since XMP has no XML declaration before its `xpacket`.
        text = "".join(node.toxml() + "\n" for node in self._document.childNodes).translate(_TO_REFERENCES)
        with replacing(self._path) as file:
            file.write(text.encode())

    def _refusal(self, reason: str) -> InputError:
        return InputError(f"Cannot add to {self._path}: {reason}. It is left as it is; mend it or move it away.")

    def _descriptions(self) -> list[Any]:
        return list(_children(self._root, _RDF, "Description"))

    def _property(self, namespace: str, name: str) -> Any:
        return next((child for one in self._descriptions() for child in _children(one, namespace, name)), None)

    def _attribute(self, namespace: str, name: str) -> str | None:
        """A simple value may also stand as an attribute."""
        holders = (one for one in self._descriptions() if one.hasAttributeNS(namespace, name))
        return next((str(one.getAttributeNS(namespace, name)) for one in holders), None)

    def _remove(self, namespace: str, name: str) -> None:
        for description in self._descriptions():
            if description.hasAttributeNS(namespace, name):
                description.removeAttributeNS(namespace, name)
            for child in list(_children(description, namespace, name)):
                description.removeChild(child)

    def _caption_item(self) -> Any:
        element = self._property(_DC, "description")
        if element is None:
            return None
        items = element.getElementsByTagNameNS(_RDF, "li")
        if not items and _text_of(element):
            return element
        return next((item for item in items if item.getAttribute("xml:lang") in (_DEFAULT_LANGUAGE, "")), None)

    def _array(self, name: str, kind: str) -> Any:
        """A property's list of items. A bare value, as some programs write it, becomes its first."""
        element = self._property(_DC, name)
        for array in _children(element, _RDF, "Alt", "Bag", "Seq") if element else ():
            return array
        bare = _text_of(element) if element else self._attribute(_DC, name)
        self._remove(_DC, name)
        element = self._add_property(_DC, name)
        array = element.appendChild(self._element(element, _RDF, kind))
        if bare:
            item = array.appendChild(self._element(array, _RDF, "li"))
            self._set_text(item, bare)
            if kind == "Alt":
                item.setAttribute("xml:lang", _DEFAULT_LANGUAGE)
        return array

    def _add_property(self, namespace: str, name: str) -> Any:
        if not self._descriptions():
            new = self._root.appendChild(self._element(self._root, _RDF, "Description"))
            new.setAttributeNS(_RDF, f"{new.prefix or 'rdf'}:about", "")
        description = self._descriptions()[0]
        if not (description.lastChild and getattr(description.lastChild, "data", "").endswith("\n")):
            description.appendChild(self._document.createTextNode("\n"))
        return description.appendChild(self._element(description, namespace, name))

    def _element(self, parent: Any, namespace: str, name: str) -> Any:
        """It declares its prefix, unless that means the same where it will stand."""
        prefix, node = _PREFIXES[namespace], parent
        while node is not self._document and not node.hasAttribute(f"xmlns:{prefix}"):
            node = node.parentNode
        element = self._document.createElementNS(namespace, f"{prefix}:{name}")
        if node is self._document or node.getAttribute(f"xmlns:{prefix}") != namespace:
            element.setAttributeNS(_XMLNS, f"xmlns:{prefix}", namespace)
        return element

    def _set_text(self, element: Any, text: str) -> None:
        while element.firstChild:
            element.removeChild(element.firstChild)
        element.appendChild(self._document.createTextNode(text))


def _content_of(path: str) -> bytes:
    if not os.path.lexists(path):
        return b""
    if not os.path.isfile(path) or os.path.getsize(path) > _MOST_BYTES:
        raise OSError(f"it is not a file of at most {_MOST_BYTES >> 20} megabytes")
    with open(path, "rb") as file:
        data = file.read()
    return data if b"\0" in data else data.strip()


def _children(element: Any, namespace: str, *names: str) -> Iterator[Any]:
    elements = (child for child in element.childNodes if child.nodeType == child.ELEMENT_NODE)
    return (child for child in elements if child.namespaceURI == namespace and child.localName in names)


def _text_of(element: Any) -> str:
    kinds = (element.TEXT_NODE, element.CDATA_SECTION_NODE)
    return "".join(child.data for child in element.childNodes if child.nodeType in kinds).strip()
