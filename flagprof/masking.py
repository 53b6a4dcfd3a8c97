"""Keep secrets out of what is stored and shown. Run directories, reports and diffs get passed around."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence

MASK = "***"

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

_NAMED_VALUE = re.compile(r"""(?<![\w.-])(?:(--[\w.-]+) +|([\w.-]+)\\?["']?\s*[=:]\s*)""")
_VALUE = re.compile(r""""(?:[^"\\]|\\.)*"|'[^']*'|\\?["'\[{].*|(?:(?:Bearer|Basic|Token) +)?[^\s&;"']+""", re.S | re.I)
_LOGIN = re.compile(
    r"(?:(?<=://)|(?<=:\\/\\/))(?:[^\s/@:]*:[^\s/]*(?:/[^\s/@]*){0,4}|[^\s/]+)(?=@)"
    r"|(?<![^\s=])\w+:[^\s/@]+(?=@(?!sha256:)[\w.-]+)"
)
_PORT_AND_PATH = re.compile(r"https?://[\w.-]+:\d+/")
_KNOWN_TOKEN = re.compile(
    r"(?<![\w-])(?:(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[a-z]-|wandb_v1_)[\w-]{0,40}[A-Za-z0-9]{20}[\w-]*"
    r"|A[KS]IA[A-Z0-9]{16}|eyJ[\w-]{8,}\.[\w.-]{16,})"
    r"|(?<=Bearer )\S+|(?<=hooks\.slack\.com/)\S+"
)
_PLAIN = re.compile(r"[-+]?\d{1,9}(?:\.\d{0,12})?(?:e[-+]?\d{1,3})?|on|off|true|false|yes|no|none|null|\*\*\*", re.I)
_CHOICE_NAME = re.compile(
    r"(?:^| )(?:type|dtype|mode|impl|backend|method|granularity|format|style|precision|optimizer|normalization|recipe"
    r"|activation|gelu|strategy|schedule|policy|modules|device|token)$"
)
_CHOICE = re.compile(r"[A-Za-z][A-Za-z_-]{0,23}\d{0,3}|<[|/\w]{1,24}>")
_SETUP_VARIABLE = re.compile(
    r"(?:CUDA|N?[RM]?CCL|GLOO|OMP|MKL|NVTE|TORCH\w*|PYTORCH|HIP(?:PROF)?|HSA|ROC\w+|FLAGPROF)_.*|PYTHON.*|\w*PATH"
    r"|\w+_VISIBLE_DEVICES|LOGLEVEL"
)


def is_secret_name(name: str) -> bool:
    """Whether a flag, key or variable of this name holds a secret, in any spelling."""
    words = _words(name)
    if not words or _NO_SECRET.search(words):
        return False
    return bool(_SECRET_ANYWHERE.search(words.replace(" ", "")) or _SECRET_ENDING.search(words))


def mask_command(command: Sequence[str]) -> list[str]:
    masked = []
    naming = ""  # The word before, if it names a secret. A flag for a list goes on naming until the next flag.
    for word in command:
        is_value = bool(naming) and not word.startswith("--") and not _OVERRIDE.match(word)
        masked.append(_masked_value(word) if is_value else _mask_word(word))
        if not (is_value and naming.startswith("-") and naming.endswith("s")):
            naming = word if _names_a_secret(word) else ""
    return masked


def mask_text(text: str) -> str:
    """Mask the secrets inside URLs, JSON, Hydra values and shell text."""
    text = _KNOWN_TOKEN.sub(MASK, _LOGIN.sub(_masked_login, text))
    pieces, copied, position = [], 0, 0
    while named := _NAMED_VALUE.search(text, position):
        position = named.end()
        if is_secret_name(named[1] or named[2]) and (value := _VALUE.match(text, position)):
            pieces += [text[copied:position], _masked_value(value[0])]
            copied = position = value.end()
    return "".join(pieces) + text[copied:]


def mask_environment(env: Mapping[str, str]) -> dict[str, str]:
    """A variable may be called anything, so only numbers, switches and the usual set-up of a job are shown."""
    masked = {}
    for name, value in env.items():
        is_known = _SETUP_VARIABLE.fullmatch(name) or is_plainly_harmless(name, value)
        masked[name] = mask_text(value) if is_known and not is_secret_name(name) else MASK
    return masked


def is_plainly_harmless(name: str, value: str) -> bool:
    """Numbers and switches, and short words for a setting whose name says that it is a choice among few."""
    if is_secret_name(name):
        return value in ("on", _masked_value(value))
    is_choice = _CHOICE_NAME.search(_words(name)) is not None
    items = re.findall(r"[^\s,\[\]]+", value)
    return all(_PLAIN.fullmatch(item) or (is_choice and _CHOICE.fullmatch(item)) for item in items)


@functools.lru_cache(4096)  # Every rank of a job has the same command.
def _mask_word(word: str) -> str:
    name, equals, value = word.partition("=")
    if equals and re.fullmatch(r"[-+~\w.@/]+", name) and is_secret_name(name):
        return f"{name}={_masked_value(value)}"
    return mask_text(word)


@functools.lru_cache(4096)
def _names_a_secret(word: str) -> bool:
    """A flag, or a key that stands before its value, as in `--set wandb.key VALUE`."""
    return re.fullmatch(r"-[\w.-]+|[A-Za-z]\w*[._][\w.]+", word) is not None and is_secret_name(word)


def _masked_value(value: str) -> str:
    return value if _TOO_SMALL_FOR_A_SECRET.fullmatch(value) else MASK


def _masked_login(login: re.Match[str]) -> str:
    """In `https://host:8080/file@revision`, what looks like a login is none."""
    around = login.string[max(login.start() - len("https://"), 0) : login.end()]
    return login[0] if _PORT_AND_PATH.search(around) else MASK


def _words(name: str) -> str:
    """`--hfToken`, `hf.token` and `HF_TOKEN_2` all give `hf token`."""
    return " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)).lower()
