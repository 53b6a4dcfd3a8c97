"""Keep secrets out of what is stored and shown. Run directories, reports and diffs get passed around."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence

MASK = "***"

# These three are matched against a name as `_words` spells it.
_SECRET_ANYWHERE = re.compile(r"secret|passw|passphrase|credential|webhook|(?:api|access|private|account)key")
_SECRET_ENDING = re.compile(
    r"(?:^| )(?:\w*(?:token|pwd|key)|(?:api|access|auth|hf) (?:token|key)s|(?:db)?pass|pw|o?auth|authorization|bearer"
    r"|creds?|sig|signature|sas|pat|jwt|cookie|dsn)(?: (?:value|str|string))?$"
)
_NO_SECRET = re.compile(
    r"(?:^| )(?:(?:[be]o[sdt]|pad|unk|sep|cls|mask|image|video|audio|special|start|end|stop|prefix|middle|suffix|per)"
    r" token|(?:json|text|input|label|sort|image|video|prompt|column|metric|monitor|partition|group) key"
    r"|(?:forward|backward) pass)$"
)
"""Names that end like a secret's, and that trainers use for other things."""
_TOO_SMALL_FOR_A_SECRET = re.compile(r"true|false|none|null|-?\d{1,3}(?:\.\d{1,3})?", re.I)
_OVERRIDE = re.compile(r"\+*[a-z_]+(?:\.\w+)+=")
"""The start of a Hydra override, such as `+train.model.lr=`."""
_NAME_BEFORE_EQUALS = re.compile(r"[-+~\w.@/]+")
_FLAG_OR_KEY = re.compile(r"-[\w.-]+|[A-Za-z]\w*[._][\w.]+")

_NAMED_VALUE = re.compile(r"""(?<![\w.-])(?:(?P<flag>--[\w.-]+) +|(?P<key>[\w.-]+)\\?["']?\s*[=:]\s*)""")
"""What stands before a value in a text: `--flag `, `key=` or `"key": `."""
_VALUE = re.compile(r""""(?:[^"\\]|\\.)*"|'[^']*'|\\?["'\[{].*|(?:(?:Bearer|Basic|Token) +)?[^\s&;"']+""", re.S | re.I)
"""A quoted text, all that follows an open quote or bracket, or one word with its scheme of authorization."""
_LOGIN = re.compile(
    r"(?:(?<=://)|(?<=:\\/\\/))(?:[^\s/@:]*:[^\s/]*(?:/[^\s/@]*){0,4}|[^\s/]+)(?=@)"
    r"|(?<![^\s=])\w+:[^\s/@]+(?=@(?!sha256:)[\w.-]+)"
)
"""What stands before the `@` in a URL, whose slashes JSON may have escaped, or in `user:password@host`."""
_PORT_AND_PATH = re.compile(r"https?://[\w.-]+:\d+/")
_KNOWN_TOKEN = re.compile(
    r"(?<![\w-])(?:(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[a-z]-|wandb_v1_)[\w-]{0,40}[A-Za-z0-9]{20}[\w-]*"
    r"|A[KS]IA[A-Z0-9]{16}|eyJ[\w-]{8,}\.[\w.-]{16,})"
    r"|(?<=Bearer )\S+|(?<=hooks\.slack\.com/)\S+"
)
"""Tokens that are known by their form, whatever they are called."""

_NUMBER_OR_SWITCH = re.compile(
    r"[-+]?\d{1,9}(?:\.\d{0,12})?(?:e[-+]?\d{1,3})?|on|off|true|false|yes|no|none|null|\*\*\*", re.I
)
_CHOICE_NAME = re.compile(
    r"(?:^| )(?:type|dtype|mode|impl|backend|method|granularity|format|style|precision|optimizer|normalization|recipe"
    r"|activation|gelu|strategy|schedule|policy|modules|device|token)$"
)
"""Names of settings that choose among a few words."""
_CHOICE = re.compile(r"[A-Za-z][A-Za-z_-]{0,23}\d{0,3}|<[|/\w]{1,24}>")
_SETUP_VARIABLE = re.compile(
    r"(?:CUDA|N?[RM]?CCL|GLOO|OMP|MKL|NVTE|TORCH\w*|PYTORCH|HIP(?:PROF)?|HSA|ROC\w+|FLAGPROF)_.*|PYTHON.*|\w*PATH"
    r"|\w+_VISIBLE_DEVICES|LOGLEVEL"
)
"""The variables that set up a job's libraries and paths."""


def is_secret_name(name: str) -> bool:
    """Whether a flag, key or variable of this name holds a secret, in any spelling."""
    words = _words(name)
    if not words or _NO_SECRET.search(words):
        return False
    return bool(_SECRET_ANYWHERE.search(words.replace(" ", "")) or _SECRET_ENDING.search(words))


def mask_command(command: Sequence[str]) -> list[str]:
    masked = []
    secret_name = None  # The flag or key whose value comes next, if that value is a secret.
    for word in command:
        if secret_name and _can_be_value(word):
            masked.append(_masked_value(word))
            if _takes_a_list(secret_name):
                continue  # Every word up to the next flag is a secret too.
        else:
            masked.append(_mask_word(word))
        secret_name = word if _names_a_secret(word) else None
    return masked


def mask_text(text: str) -> str:
    """Mask the secrets inside URLs, JSON, Hydra values and shell text."""
    text = _LOGIN.sub(_masked_login, text)
    text = _KNOWN_TOKEN.sub(MASK, text)
    return _mask_named_values(text)


def _mask_named_values(text: str) -> str:
    pieces = []
    copied_up_to = 0
    position = 0
    while named := _NAMED_VALUE.search(text, position):
        position = named.end()
        if not is_secret_name(named["flag"] or named["key"]):
            continue
        if value := _VALUE.match(text, position):
            pieces += [text[copied_up_to:position], _masked_value(value.group())]
            position = value.end()
            copied_up_to = position
    return "".join(pieces) + text[copied_up_to:]


def mask_environment(env: Mapping[str, str]) -> dict[str, str]:
    """A variable may be called anything, so only numbers, switches and the usual set-up of a job are shown."""
    masked = {}
    for name, value in env.items():
        is_known = _SETUP_VARIABLE.fullmatch(name) or is_plainly_harmless(name, value)
        if is_known and not is_secret_name(name):
            masked[name] = mask_text(value)
        else:
            masked[name] = MASK
    return masked


def is_plainly_harmless(name: str, value: str) -> bool:
    """Whether a value is only numbers and switches, or short words under a name that marks a choice among few."""
    if is_secret_name(name):
        return value in ("on", MASK) or _TOO_SMALL_FOR_A_SECRET.fullmatch(value) is not None
    is_choice = _CHOICE_NAME.search(_words(name)) is not None
    items = re.findall(r"[^\s,\[\]]+", value)
    return all(_NUMBER_OR_SWITCH.fullmatch(item) or (is_choice and _CHOICE.fullmatch(item)) for item in items)


def _can_be_value(word: str) -> bool:
    return not word.startswith("--") and not _OVERRIDE.match(word)


def _takes_a_list(name: str) -> bool:
    """A flag in the plural, such as `--api-keys`, is taken to have several values."""
    return name.startswith("-") and name.endswith("s")


@functools.lru_cache(maxsize=4096)  # Every rank of a job has the same command.
def _mask_word(word: str) -> str:
    name, equals, value = word.partition("=")
    if equals and _NAME_BEFORE_EQUALS.fullmatch(name) and is_secret_name(name):
        return f"{name}={_masked_value(value)}"
    return mask_text(word)


@functools.lru_cache(maxsize=4096)
def _names_a_secret(word: str) -> bool:
    """Whether a word is the flag or key of a secret. A key may be a word of its own: `--set wandb.key VALUE`."""
    return _FLAG_OR_KEY.fullmatch(word) is not None and is_secret_name(word)


def _masked_value(value: str) -> str:
    return value if _TOO_SMALL_FOR_A_SECRET.fullmatch(value) else MASK


def _masked_login(login: re.Match[str]) -> str:
    """Keeps what only looks like a login, as in `https://host:8080/file@revision`."""
    around = login.string[max(login.start() - len("https://"), 0) : login.end()]
    return login.group() if _PORT_AND_PATH.search(around) else MASK


def _words(name: str) -> str:
    """`--hfToken`, `hf.token` and `HF_TOKEN_2` all give `hf token`."""
    return " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)).lower()
