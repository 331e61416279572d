"""Messages in a form, whose advice names its fields instead of Python's arguments and the command's flags."""

import re

from evalkit.display import blocks
from evalkit.errors import EvalkitError

# The patterns avoid quotation marks, so that they match in HTML too.
ADVICE = {
    r" If the file has only questions, name a model.*?ek\.generate\(data, \.\.\.\)\.": (
        " If the file has only questions, choose to generate them under Answers in the second notebook."
    ),
    r"(?:Map one with|Choose with) mapping=\{.*?\} \(command line: --map [^\n]*?\)\.(?!\w)": (
        "Choose its column in the first notebook's form."
    ),
    r"(?:with|as in) mapping=(?:\{.*?\})?(?: \(--map\))?": "in the first notebook's form",
    r"Choose with ek\.load\(\.\.\., turns=\) or --turns": "Choose under Conversations",
    r"Use turns=\S+ or \S+": "Choose last or each under Conversations.",
    r"Choose one with load\(\.\.\., sheet=.*?\)\.(?!\w)": "Type one under Sheet.",
    r"sheet=(.*?) was given, but": r"Sheet is set to \1, but",
    r"map id to none \(--map id=\)": "choose none as the id",
    r"pass encoding= \(--encoding\)": "name its encoding under Encoding",
    r"(?:replace it with|pass) overwrite=True \(--overwrite\)": 'press "Replace it and start"',
    r"with overwrite=True \(--overwrite\)": 'with "Replace it and start"',
    r"a chat judge, backend=ek\.Local.*?\(--judge MODEL\)": "a chat model, under Score on",
    r"backend=ek\.Foundry\(\) \(--backend foundry\)": "Microsoft Foundry, under Score on",
    r"Pass deployment= \(--judge\)": "Name one under Judge",
    r"prices= \(--target-prices IN,OUT\)": "type them under Their prices",
    r"ek\.Variant\(ek\.ChatJudge\(DEPLOYMENT.*?ENDPOINT\)\.": "type the endpoint under Their URL.",
    r"; ek\.catalogue\(\) lists them| ek\.runs\(\) lists the runs\.|, or pass endpoint=": "",
    r", or write your own with ek\.rubric| To compare the judges themselves, use ek\.calibrate\.": "",
}


def in_form_words(text: str) -> str:
    for pattern, advice in ADVICE.items():
        text = re.sub(pattern, advice, text)
    return text


def error_card(error: Exception) -> str:
    problems = getattr(error, "problems", [str(error) if isinstance(error, EvalkitError) else repr(error)])
    problems = list(map(in_form_words, problems))
    if len(problems) == 1:
        return blocks.card(problems[0], outcome="fail").html
    return blocks.card(f"{len(problems)} problems", notes=problems, outcome="fail").html
