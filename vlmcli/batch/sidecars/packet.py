"""An XMP packet as a tree that keeps its other properties, prefixes and comments."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple
from xml.dom import minidom
from xml.parsers.expat import ExpatError


class Property(NamedTuple):
    """`array` is Alt, Bag or Seq, or empty for a simple value."""

    prefix: str
    namespace: str
    name: str
    array: str = ""


_RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
_DC = "http://purl.org/dc/elements/1.1/"
_XMLNS = "http://www.w3.org/2000/xmlns/"

CAPTION = Property("dc", _DC, "description", "Alt")
SUBJECT = Property("dc", _DC, "subject", "Bag")
HIERARCHY = Property("lr", "http://ns.adobe.com/lightroom/1.0/", "hierarchicalSubject", "Bag")  # Places|Lakeside
TAGS_LIST = Property("digiKam", "http://www.digikam.org/ns/1.0/", "TagsList", "Seq")  # Places/Lakeside
KEYWORD_LISTS = (SUBJECT, HIERARCHY, TAGS_LIST)
CREDITS_AND_RATING = (
    Property("dc", _DC, "title", "Alt"),
    Property("dc", _DC, "rights", "Alt"),
    Property("dc", _DC, "creator", "Seq"),
    *(Property("xmp", "http://ns.adobe.com/xap/1.0/", name) for name in ("Rating", "Label")),
)

_EMPTY = f'<x:xmpmeta xmlns:x="adobe:ns:meta/">\n<rdf:RDF xmlns:rdf="{_RDF}">\n</rdf:RDF>\n</x:xmpmeta>'.encode()
_NOT_XML = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")
# minidom would write these bare, which makes them spaces in an attribute. No XML file can hold their stand-ins.
_TO_STAND_INS = str.maketrans("\t\n", "\x01\x02")
_TO_REFERENCES = str.maketrans({"\x01": "&#x9;", "\x02": "&#xA;", "\r": "&#xD;"})
_DEFAULT_LANGUAGE = "x-default"


def as_xml_text(text: str) -> str:
    return _NOT_XML.sub(" ", text).strip()


class Packet:
    def __init__(self, content: bytes = b"") -> None:
        """Raises `ValueError`, with the reason, for what is not XMP."""
        try:
            self._document: Any = minidom.parseString((content if b"\0" in content else content.strip()) or _EMPTY)
        except (ExpatError, LookupError, ValueError) as error:
            raise ValueError(f"it is not valid XML ({error})") from None
        try:
            roots = list(self._document.getElementsByTagNameNS(_RDF, "RDF"))
        except RecursionError:
            roots = []
        if not roots or self._document.doctype:
            raise ValueError("it is not XMP")
        self._root = roots[0]

    def has(self, prop: Property) -> bool:
        return self._property(prop) is not None or self._bare(prop) is not None

    def text(self, prop: Property) -> str | None:
        """A simple value, or that of the default language."""
        element = self._default_item(prop)
        return self._bare(prop) if element is None else _text_of(element)

    def items(self, prop: Property) -> list[str]:
        array = self._existing_array(prop)
        texts = [self._bare(prop)] if array is None else map(_text_of, _children(array, _RDF, "li"))
        return list(filter(None, texts))

    def set_text(self, prop: Property, text: str) -> None:
        """Texts in other languages stay."""
        if not prop.array:
            self.remove(prop)
            self._set_text(self._add_property(prop), as_xml_text(text))
            return
        array, item = self._array(prop), self._default_item(prop)
        if item is None:
            item = array.insertBefore(self._element(array, "li"), array.firstChild)
            item.setAttribute("xml:lang", _DEFAULT_LANGUAGE)
        self._set_text(item, as_xml_text(text))

    def add_items(self, prop: Property, texts: Iterable[str]) -> None:
        for text in texts:
            array = self._array(prop)
            self._set_text(array.appendChild(self._element(array, "li")), as_xml_text(text))

    def remove_items(self, prop: Property, texts: Iterable[str]) -> None:
        for text in set(texts).intersection(self.items(prop)):
            array = self._array(prop)
            for item in [item for item in _children(array, _RDF, "li") if _text_of(item) == text]:
                array.removeChild(item)

    def remove(self, prop: Property) -> None:
        for description in self._descriptions():
            if description.hasAttributeNS(prop.namespace, prop.name):
                description.removeAttributeNS(prop.namespace, prop.name)
            for child in list(_children(description, prop.namespace, prop.name)):
                description.removeChild(child)

    def to_bytes(self) -> bytes:
        """The packet is of no use afterwards."""
        document = self._document
        for element in document.getElementsByTagName("*"):
            for attribute in element.attributes.values():
                attribute.value = attribute.value.translate(_TO_STAND_INS)
        # Node by node, since XMP has no XML declaration before its `xpacket`.
        return "".join(node.toxml() + "\n" for node in document.childNodes).translate(_TO_REFERENCES).encode()

    def _descriptions(self) -> list[Any]:
        return list(_children(self._root, _RDF, "Description"))

    def _property(self, prop: Property) -> Any:
        return next(
            (child for one in self._descriptions() for child in _children(one, prop.namespace, prop.name)), None
        )

    def _bare(self, prop: Property) -> str | None:
        """A value outside an array, which may also stand as an attribute."""
        if element := self._property(prop):
            return _text_of(element) or None
        holders = (one for one in self._descriptions() if one.hasAttributeNS(prop.namespace, prop.name))
        return next((str(one.getAttributeNS(prop.namespace, prop.name)) for one in holders), None)

    def _default_item(self, prop: Property) -> Any:
        array = self._existing_array(prop)
        items = _children(array, _RDF, "li") if array else ()
        return next((item for item in items if item.getAttribute("xml:lang") in (_DEFAULT_LANGUAGE, "")), None)

    def _existing_array(self, prop: Property) -> Any:
        element = self._property(prop)
        return element and next(_children(element, _RDF, "Alt", "Bag", "Seq"), None)

    def _array(self, prop: Property) -> Any:
        """A bare value, as some programs write it, becomes its first item."""
        if array := self._existing_array(prop):
            return array
        bare = self._bare(prop)
        self.remove(prop)
        element = self._add_property(prop)
        array = element.appendChild(self._element(element, prop.array))
        if bare:
            item = array.appendChild(self._element(array, "li"))
            self._set_text(item, bare)
            if prop.array == "Alt":
                item.setAttribute("xml:lang", _DEFAULT_LANGUAGE)
        return array

    def _add_property(self, prop: Property) -> Any:
        if not self._descriptions():
            new = self._root.appendChild(self._element(self._root, "Description"))
            new.setAttributeNS(_RDF, "rdf:about", "")
        description = self._descriptions()[0]
        if not (description.lastChild and getattr(description.lastChild, "data", "").endswith("\n")):
            description.appendChild(self._document.createTextNode("\n"))
        return description.appendChild(self._element(description, prop.name, prop.prefix, prop.namespace))

    def _element(self, parent: Any, name: str, prefix: str = "rdf", namespace: str = _RDF) -> Any:
        """It declares its prefix, unless that means the same where it will stand."""
        node = parent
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


def _children(element: Any, namespace: str, *names: str) -> Iterator[Any]:
    elements = (child for child in element.childNodes if child.nodeType == child.ELEMENT_NODE)
    return (child for child in elements if child.namespaceURI == namespace and child.localName in names)


def _text_of(element: Any) -> str:
    kinds = (element.TEXT_NODE, element.CDATA_SECTION_NODE)
    return "".join(child.data for child in element.childNodes if child.nodeType in kinds).strip()
