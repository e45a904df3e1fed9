"""The encoding of a text file that someone saved."""

import chardet

# Tables are mostly digits, which are too little evidence to tell other code pages from Windows-1252.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def encoding_of(sample: bytes) -> str:
    return chardet.detect(sample, max_bytes=len(sample) + 1, include_encodings=_ENCODINGS)["encoding"] or "utf-8"
