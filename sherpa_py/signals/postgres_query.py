"""What can be told from the text of a query to PostgreSQL.

`objection_to` is there to give early and plain errors: the server itself refuses a second statement and any
write. `possible_calls` is a guard. It doesn't try to tell code from strings and comments, since a query
could be written so that we and the server disagree on that.
"""

import re

LONGEST_QUERY = 8192

_COMMENT = r"--[^\n\r]*|/\*.*?(?:\*/|\Z)"
_QUOTED = r"""\bE'(?:[^'\\]|\\.|'')*+'?|'[^']*+'?|"[^"]*+"?|(?<![\w$])(\$\w*+\$).*?(?:\1|\Z)"""
_NOT_CODE = re.compile(f"{_COMMENT}|{_QUOTED}", re.DOTALL | re.IGNORECASE)

_LETTER = r"[A-Za-z0-9_$\x80-\U0010ffff]"
_WORD = f"{_LETTER}++"
_BEFORE_A_BRACKET = re.compile(rf'(?<!{_LETTER})({_WORD})"?\s*+(?:\(|--|/\*)', re.ASCII)
_LINE_WITH_A_COMMENT = r"^(?=.*--).*+"
_AFTER_A_DOT = re.compile(rf'(?=(?:\.|\*/)\s*+"?({_WORD}))', re.ASCII)
_AFTER_A_COMMENT = re.compile(rf'(?={_LINE_WITH_A_COMMENT}\s*+"?({_WORD}))', re.ASCII | re.MULTILINE)


def objection_to(query: str) -> str | None:
    if len(query) > LONGEST_QUERY:
        return f"the query has over {LONGEST_QUERY} characters; put it in a view"
    if "\0" in query:
        return "the query has a NUL character"
    if 'u&"' in query.lower():
        return 'the query has a name in the form U&"…", which could hide a function; write the name plainly'
    code = _NOT_CODE.sub(" ", query).rstrip("; \t\r\n")
    if not re.match(r"[\s(]*(select|with)\b", code, re.IGNORECASE):
        return "the query must begin with SELECT or WITH, as in SELECT count(*) FROM jobs"
    if ";" in code:
        return "the query has a second statement, and only a single SELECT is sent"
    return None


def possible_calls(query: str) -> set[str]:
    """Every name that stands where it could be a function's: `name(…)`, or `(…).name`.

    A comment could hide the bracket or the dot, so the start or the end of one counts as that.
    """
    text = query.replace("\r", "\n")
    words = {*_BEFORE_A_BRACKET.findall(text), *_AFTER_A_DOT.findall(text), *_AFTER_A_COMMENT.findall(text)}
    # PostgreSQL turns only ASCII into lower case.
    lowered = {word.encode().lower().decode() for word in words}
    odd_names = {between for between in query.split('"')[1:-1] if not re.fullmatch(_WORD, between)}
    return words | lowered | odd_names
