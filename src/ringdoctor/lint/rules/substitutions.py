"""Dollar signs and braces that do not give the value they seem to."""

from collections.abc import Iterator

from ringdoctor.lint.rules.base import LaunchFile, Remark, Subject, rule
from ringdoctor.lint.rules.shell_code import ASSIGNS, Mistake, find

_MISTAKES = (
    Mistake(
        r"\$\{\w+(\uff1a)",
        "This is a full-width colon, so the shell stops with: bad substitution.",
        "Type a plain colon.",
        in_quotes=True,
        sign="\uff1a",
    ),
    Mistake(
        r"(?<![\\$])(\$\{)(?:\$\w| +\w+ *\}|\w+ +\}|\})",
        "The shell cannot expand this, and stops with: bad substitution.",
        "Write ${NAME}, with nothing else between the braces.",
        in_quotes=True,
    ),
    Mistake(
        r"^[ \t]*(?:export +)?(\$)\{?[A-Za-z_]\w*\}?=(?:(?<=PATH=)|(?!\S*\$))",
        "With a $ before it, the name is expanded and not set.",
        "Remove the $, unless the variable holds the name of another.",
        "note",
    ),
    Mistake(
        r"^[ \t]*(?:export +)?\w+\+?=(?:[^\n{}'`()\\]|\$\{\w+\}){1,400}(\})[^\n{}]{0,400}$",
        "This brace closes nothing, and becomes a part of the value.",
        "Remove it.",
        "note",
        in_quotes=True,
    ),
    Mistake(
        r"(?<![$\\{])(\{\$)[A-Za-z_]\w*\}",
        "With the $ inside them, the braces become a part of the value.",
        "Write ${NAME}, unless the braces are meant.",
        "note",
        in_quotes=True,
        sign="{$",
    ),
    Mistake(
        r"(?<![\\$])(\$)[1-9]\d{1,6}\b",
        "Only the first digit names an argument, and the others stay as they are.",
        "Write ${10} for the tenth argument, and a number without the $.",
        "note",
        in_quotes=True,
    ),
    Mistake(
        r"\$\{\w+(-:|=:|;-|:-=|::)[\w\"$]",
        "This is no default as it stands.",
        "Write ${NAME:-default}.",
        "note",
        in_quotes=True,
    ),
    Mistake(
        r"=\"?(\$\(|\$(?![A-Za-z_]\w*:-\d\b)|\{)[A-Za-z_0-9]+:-|\b(\w+)=\"?(\$)\2:-",
        "A default needs both the $ and the braces.",
        "Write ${NAME:-default}.",
        in_quotes=True,
        sign=":-",
    ),
    Mistake(
        r"=\"?(\$)[A-Za-z_]\w*:-\d\b",
        "Without braces this is no default, but the value and then the rest.",
        "Write ${NAME:-default}, unless a range is meant.",
        "note",
        in_quotes=True,
        sign=":-",
    ),
    Mistake(
        r"\bfor (\$)\{?\w+\}? +in\b",
        "A loop takes the name of its variable, so the shell stops here.",
        "Remove the $.",
        sign="for $",
    ),
    Mistake(
        r"(?<![\\$])(\$\{)(?:\w+ +[-+*/|$\w][^}\n]{0,80}|\w+\*[\w$]*[*/][^}\n]{0,80}|\w+\*[\w$]+)\}",
        "Braces neither run a command nor compute, so the shell stops with: bad substitution.",
        "Write $( ) for a command, and $(( )) for a sum.",
        in_quotes=True,
    ),
    Mistake(
        r"(?:\b(?!HF_)\w+=\"|\bcd \"|--[\w-]+=\"?|=\"[^\"\n]{0,400} (?:-v|--volume|-B|--bind) )(~)/",
        "The shell expands ~ neither inside quotes nor after an option's =.",
        "Write $HOME, unless the program expands it itself.",
        "note",
        in_quotes=True,
        sign="~/",
    ),
    Mistake(
        r"(?<!\\)(\$)[A-Za-z_]\w*\[(?:\$?\w+|[@*])\]",
        "Without braces this is the array's first word, and then the brackets.",
        "Write ${NAME[INDEX]}.",
        "note",
        in_quotes=True,
        sign="[",
    ),
    Mistake(
        rf"{ASSIGNS}(\(|)(?:hostname|pwd|nproc|scontrol|nvidia-smi|date|dirname|shuf)"
        r"(?: +[-+$\w][^\n]*|\))$",
        "Without $( ) the command is not run for its output.",
        "Write NAME=$(COMMAND).",
        "note",
    ),
    Mistake(
        r"(?<![\\$])(\$\$)(?:\{\w|[A-Z][A-Z_]{3})|(?<!\S)(\$ )\{\w+\}",
        "This does not give the variable's value.",
        "Write ${NAME}.",
        "note",
        in_quotes=True,
    ),
    Mistake(
        r"(?<![\\$])(\$\{)\((?![\w@]\))",
        "The shell cannot expand this, and stops with: bad substitution.",
        "Write $(( )) for a sum, and $( ) for a command.",
        in_quotes=True,
    ),
    Mistake(
        r"\$\{\w+:?-\{[^\n{}$]{0,200}(\})\}",
        "The expansion ends at this brace, so the next one is added to a value that is given too.",
        "Put the default in single quotes.",
        "note",
        in_quotes=True,
    ),
    Mistake(
        r"(?:^[ \t]*export| -x) +(\$)\{?(?:NCCL_[A-Z_]+|\w*PATH|MASTER_\w+|CUDA_\w+)\}?(?!\S)",
        "With a $ this names the variable's value, and not the variable.",
        "Remove the $.",
        "note",
    ),
    Mistake(
        r"\$\{(\w+):-\$\{?(\1)\b",
        "This default is the same variable, which is empty whenever the default counts.",
        "Name the variable that is meant.",
        "note",
        in_quotes=True,
    ),
    Mistake(
        r"(?<![\\$])(\$\{)(?:now:%|hydra:\w|oc\.env:)",
        "This is meant for Hydra, and the shell expands it first.",
        "Put the word in single quotes, or a backslash before the $.",
        "note",
        in_quotes=True,
    ),
    Mistake(
        r"^[ \t]*: +\"?\$\{\w+(:-)(?!\})",
        "This gives a default to no variable.",
        "Write :=.",
        "note",
        in_quotes=True,
        sign=":-",
    ),
    Mistake(
        r"^[ \t]*(?:export +)?(\w+)=\"?\$\{\1(:\+)[\w.]+\}\"?$",
        "This replaces a value that is given, and leaves a missing one empty.",
        "Write :-.",
        "note",
        in_quotes=True,
        sign=":+",
    ),
    Mistake(
        r"\bawk (?:-F ?\S+ )?\"[^\"\n]{0,200}print (\$)\d",
        "The shell expands this before awk sees it.",
        "Put the program in single quotes.",
        "note",
        in_quotes=True,
        sign="awk ",
    ),
    Mistake(
        r"(?:\.py\"?|\\\n) [^\n]{0,200}?(?<=\s)(\")\$(?:\*|\{\w+\[\*\]\})\"[ \t]*$",
        "With *, all the words become one argument.",
        "Write @.",
        "note",
        in_quotes=True,
        sign="*",
    ),
    Mistake(
        r"\b(?:ba)?sh -l?c (?:'\.*')?\"[^\"]{1,2000}(?<![\\\"])(\$)\{?@",
        "The quoted script ends after the first of these arguments, and the shell ignores the others.",
        "Write $*.",
        "note",
        in_quotes=True,
        sign="@",
    ),
    Mistake(
        r"^(?:export +)?(\w+)=\$\{\1:-([\w.]+)\}\n(?:export +)?(?!\1=)\w+=\$\{(\1):-(?!\2\})",
        "The line above has set this variable, so the default here never counts.",
        "Name this line's own variable.",
        "note",
        sign=":-",
    ),
)


@rule(Subject.FORMAT)
def misleading_substitution(file: LaunchFile) -> Iterator[Remark]:
    """Report a variable, a default or a command's output that the shell takes otherwise."""
    return find(_MISTAKES, file)
