"""Text as a CSV cell that a spreadsheet displays, and never evaluates."""


def format_text_cell(text: str | None) -> str:
    if not text:
        return ""
    # A spreadsheet would evaluate these prefixes as formulas.
    if text[0] in "\t\r\n" or text.lstrip().startswith(("=", "+", "-", "@")):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"'
