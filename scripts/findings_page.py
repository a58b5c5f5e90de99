"""Prints docs/findings.md from the catalogue: python scripts/findings_page.py > docs/findings.md"""

from tracemend.export.chakra import CHANGES
from tracemend.model import catalogue

INTRODUCTION = """\
<!-- Made by scripts/findings_page.py from src/tracemend/model/catalogue.py. -->
# Findings

Every finding has a code and a severity. The tables give the usual severity: what is normal for a
file's producer is at most a note, so a healthy trace checks without errors.

| Severity | Meaning |
|---|---|
| error | A strict JSON parser refuses the file, or data is lost. `check` exits with 1. |
| warning | The file parses, but a viewer or a sum would mislead you. |
| note | Worth knowing. Nothing is lost. |"""

SECTIONS = {
    "Faults of syntax": catalogue.SYNTAX,
    "Faults of meaning": catalogue.MEANING,
    "The run as a whole": catalogue.RUN,
}

print(INTRODUCTION)
for title, kinds in SECTIONS.items():
    print(f"\n## {title}\n\n| Code | Severity | Cause | Remedy |\n|---|---|---|---|")
    for code, kind in kinds.items():
        cause = kind.meaning[0].upper() + kind.meaning[1:]
        print(f"| `{code}` | {kind.severity} | {cause}. | {kind.remedy} |")
print("\n## Changes in Chakra graphs\n")
print("`convert` counts these in `changes` when it writes [`.et`](chakra.md).\n")
print("| Key | So many |\n|---|---|")
for key, meaning in CHANGES.items():
    print(f"| `{key}` | {meaning} |")
