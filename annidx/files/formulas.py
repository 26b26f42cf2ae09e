"""Finds the formulas whose values were never stored, and those of an .ods that gave an error.

The library that reads the values does not report them, so they are found in the sheet's XML.
"""

import re
import zipfile
from collections.abc import Iterator
from functools import reduce
from pathlib import Path
from typing import IO
from xml.etree import ElementTree

_NO_VALUE = "its formula has no stored value: open the workbook in a spreadsheet, and save it"
_SIGNS = re.compile(rb"""[<:]f[\s/>]|:formula=""")
_BYTES_A_STEP = 1 << 20
_MOST_REPEATS = 1 << 16

FailedCell = tuple[int, int, str]
"""The row from 1, the column from 0, and what is wrong."""


def holds_error(error: str) -> str:
    return f"the cell holds the error {error}"


def failed_cells(path: Path, sheet: str) -> Iterator[FailedCell]:
    """Those of one sheet. The binary formats, .xls and .xlsb, store a value with every formula."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        if "xl/workbook.xml" in archive.namelist():
            book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
            # A program that cannot calculate stores zeros, and asks the reader to calculate.
            asked = (each.get("fullCalcOnLoad") for each in book.iterfind("{*}calcPr"))
            uncalculated = not {"1", "true"}.isdisjoint(asked)
            if _has_formulas(archive, member := _member_of(archive, book, sheet)):
                with archive.open(member) as file:
                    yield from _in_xlsx(file, uncalculated)
        elif "content.xml" in archive.namelist() and _has_formulas(archive, "content.xml"):
            with archive.open("content.xml") as file:
                yield from _in_ods(file, sheet)


def _has_formulas(archive: zipfile.ZipFile, member: str) -> bool:
    """Most sheets have none, and this is far quicker than parsing them."""
    with archive.open(member) as file:
        end = b""
        while block := file.read(_BYTES_A_STEP):
            if _SIGNS.search(end + block):
                return True
            end = block[-16:]
    return False


def _member_of(archive: zipfile.ZipFile, book: ElementTree.Element, sheet: str) -> str:
    about = next(each for each in book.iterfind("{*}sheets/*") if each.get("name") == sheet)
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {link.get("Id"): link.get("Target", "") for link in links}
    return "xl/" + targets[_attributes(about)["id"]].removeprefix("/").removeprefix("xl/")


def _in_xlsx(file: IO[bytes], uncalculated: bool) -> Iterator[FailedCell]:
    line = 0
    for _, row in ElementTree.iterparse(file):
        if not row.tag.endswith("}row"):
            continue
        line, at = int(row.get("r", line + 1)), -1
        for cell in row:
            letters = cell.get("r", "").rstrip("0123456789").upper()
            at = reduce(lambda n, c: 26 * n + ord(c) - 64, letters, 0) - 1 if letters else at + 1
            parts = {_local(part.tag): part.text for part in cell}
            value, is_text = parts.get("v"), cell.get("t") == "str" and "v" in parts
            stored = (value or is_text or "is" in parts) and not (uncalculated and value == "0")
            if "f" in parts and not stored:
                yield line, at, _NO_VALUE
        row.clear()


def _in_ods(file: IO[bytes], sheet: str) -> Iterator[FailedCell]:
    line, current = 1, None
    for event, row in ElementTree.iterparse(file, ("start", "end")):
        if (event, _local(row.tag)) == ("start", "table"):
            line, current = 1, _attributes(row).get("name")
        if (event, _local(row.tag)) != ("end", "table-row"):
            continue
        height, at = int(_attributes(row).get("number-rows-repeated", 1)), 0
        for cell in row if current == sheet else ():
            about, text = _attributes(cell), "".join(cell.itertext()).strip()
            width = int(about.get("number-columns-repeated", 1))
            is_error = re.fullmatch(r"#[A-Z/0]+[!?]?|Err:\d+", text)
            if "formula" in about and (is_error or not ("value-type" in about or len(cell))):
                fault = holds_error(text) if is_error else _NO_VALUE
                for place in range(min(height * width, _MOST_REPEATS)):
                    yield line + place // width, at + place % width, fault
            at += width
        line += height
        row.clear()


def _local(name: str) -> str:
    """An XML name without its namespace."""
    return name.rpartition("}")[2]


def _attributes(element: ElementTree.Element) -> dict[str, str]:
    return {_local(name): value for name, value in element.items()}
