"""What secrets look like: known keys, and values that a name or a place marks, unless they are code or a template."""

import base64
import re
from itertools import pairwise

from tenterhook.policies._redact.shape import START, Pattern

SECRET_NAME = (
    r"(?i:api[_-]?key|secret(?:[_-]?(?:access[_-]?)?key)?|(?:access|auth|refresh|api|session)[_-]?token"
    r"|private[_-]?key|pass(?:w(?:or)?d|phrase)|pwd|(?:db|user|admin|root|smtp|mail|ftp|redis|app)[_.-]?pass)"
)
"""Whatever it names is a secret."""
TOKEN_NAME = (
    r"(?i:token|key|secret|credentials?|auth|bearer|[_-]pat|[_-]api|login)(?:[_-]?(?i:value|b64|base64)|[ _]?\d)?"
)
"""What it names is a secret if it looks random."""
TOKEN = r"[\w+/][\w+/.~:!-]{15,}=*"
AUTHORIZATION = r"(?i:authorization)"
CREDENTIALS = r"(?i:basic|bearer|token|api-?key|negotiate|ntlm|ssws|bot) +([\w.~+/-]{8,}=*)"

_NAME = rf"(?:{SECRET_NAME}|_PASS)"
# Between a name and its value. The name may be in quotes or brackets.
_IS = r"""(?:\\?["']\]?)?[ \t]{0,24}(?:=>|:=|[:=])[ \t]{0,8}"""
_OPENS = r"""(?:\[?\\?["'`])?"""
_BARE = r"""[^\s"'`\\,;&\[{(<$=>][^\s"'`\\,;&]"""
_QUOTED = r"""("(?:[^"\\\n]|\\.){4,}"|'(?:[^'\\\n]|\\.){4,}'|\\"[^"\\\n]{4,}\\")"""
_KEYS = (
    r"sk-[\w-]{20,}",  # OpenAI, Anthropic
    r"[sr]k_(?:live|test)_\w{16,}|whsec_[A-Za-z0-9+/=]{24,}",  # Stripe
    r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16,}|(?:IQoJb3JpZ2lu|F[Qw]oGZXIvYXdz|FQoDYXdz)[\w+/%]{40,}=*",  # AWS
    r"gh[pour]_\w{30,}|ghs_[\w.-]{29,}\w|github_pat_\w{22,}",
    r"gl(?:pat|ptt|rt|dt|cbt|oas|soat)-[\w-]{20,}|GR1348941[\w-]{20,}",  # GitLab
    r"(?:xox[abeprs]|xapp)-[\w-]{10,}",  # Slack
    r"AIza[\w-]{35,}|GOCSPX-[\w-]{20,}|(?:ya29|AQ)\.[\w-][\w.-]{24,}[\w-]",  # Google
    r"(?:hf|npm|gsk|r8|aio|odt|jina|figd|sbp|lin_api|rubygems|shp(?:at|ca|pa|ss)|do[opr]_v1|sq[apu])_[A-Za-z0-9]{28,}",
    r"(?:dckr_pat|glsa|sgp|sntry[su]|lsv2_[ps][tk]|pcsk)_[\w-]{26,}|glc_[\w+/]{30,}=*",
    r"(?:tvly|pplx|xai|PMAK|NR(?:AK|AA|II|IQ)|sq0(?:atp|csp))-[A-Za-z0-9][\w-]{21,}",
    r"pypi-AgE[\w-]{40,}|oy2[a-z0-9]{43}|dapi[a-f0-9]{32}|AGE-SECRET-KEY-1[A-Z0-9]{50,}|ATATT[\w=-]{40,}",
    r"hv[sbr]\.[\w-]{24,}|dp\.[a-z]{2,5}\.(?:[\w-]+\.)?[A-Za-z0-9]{40,}",  # Vault, Doppler
    r"SG\.[\w-]{20,}\.[\w-]{30,}|[st]k\.eyJ[\w-]{20,}\.[\w-]{16,}",  # SendGrid, Mapbox
    r"\d{8,10}:AA[\w-]{32,}|live_\d{6,12}_[A-Za-z0-9]{24,}|key-[a-z0-9]{32}",  # Telegram, Twitch, Mailgun
    r"00D[A-Za-z0-9]{12}![\w.]{60,}",  # Salesforce
    r"eyJrIjoi[\w+/]{40,}=*|LS0tLS1CRUdJTi[\w+/]{60,}=*",  # In base64: Grafana's key, and PEM
)
_WORD = re.compile(rb"[A-Z]?[a-z-]+\.*")
_TEMPLATE = re.compile(
    rb"\$?\{+ ?[\w.]*[}\[(!:| ].*|\$\(.*|\$[A-Z_][A-Z_\d]*"
    rb"|\$(?:[a-z]+_[a-z_]+|[a-z]*(?:password|secret|key|token))|%(?:\(\w+\))?[sr]|%\w+%|<[\w .-]+>|[*.]+"
    rb"|\[\w+\]|[\w .:/-]*\{[A-Za-z_][\w.]{2,}\}.*"
)
_VARIABLE = re.compile(rb"[*-]{0,2}[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*")
_NAMED_VARIABLE = re.compile(
    rb"^self\.|(?:^|[._])(?i:pass(?:word|wd|phrase)|secret|key|token|credentials?)\d?$"
    rb"|\.\w+(?:Password|Secret|Key|Token)$|\w(?:PrivateKey|Str|Bytes|Types?)$"
)
_TYPE = re.compile(rb"(?=[A-Z])\w*(?:Key|Token|Secret|Password|Type)\w*(?:,\n| [=|] )")
_CAMEL_CASE = re.compile(rb"[a-z]+(?:[A-Z][a-z]+)+")
_CALL = re.compile(rb"""[(\[](?:$|[\w)\]*{(\[.:-])""")
_CODE_AFTER = re.compile(rb"\s*[)\]}]|[,:](?:\s|\w+=|$)| (?:or|and|if|else|for|in|is|[-+*/%|=]) ")
_BEFORE = re.compile(rb"""([\w.-]*+)(["']\]?)?([ \t]*+)(=>|:=|[:=])[ \t]*+$""")
_NOT_SECRET = re.compile(
    rb"(?i:page|next|cursor|continuation|pagination|sync|idempotency|public|pub|primary|foreign|partition|sort|cache"
    rb"|object|s3|row|dedup|routing)[_ -]?(?i:token|key)"
)
_KINDS = b"".join(
    b"0" if each.isdigit() else b"A" if each.isupper() else b"a" if each.islower() else b" "
    for each in (bytes([code]) for code in range(256))
)
_PEM_BODY = re.compile(rb"[A-Za-z0-9+/]{40}|\A(?:(?:\s*\n|\\r|\\n)[ \t]*[A-Za-z0-9+/=]*+)++(?<=[\w+/=\s])\Z")
_PEM_END = re.compile(rb"-----END [A-Z ]{0,30}-----")
_PEM_AHEAD = 400
_HOST_AND_MORE = re.compile(rb"@[\w.-]{1,253}(?::\d{1,5})?[?,;|]")


def is_word(text: bytes) -> bool:
    """As in "Authorization: token required", which holds no credentials."""
    return _WORD.fullmatch(text) is not None


def is_template(text: bytes) -> bool:
    return len(text) <= 200 and _TEMPLATE.fullmatch(text) is not None


def is_token(name: bytes, value: bytes) -> bool:
    """A token that only turns a page is no secret, and an agent needs it."""
    return _looks_random(value) and not _NOT_SECRET.search(name)


def _looks_random(value: bytes) -> bool:
    """Words, also in camelCase or with a number, seldom change between digits, capitals and small letters."""
    kinds = value[:64].translate(_KINDS)
    changes = sum(a != b and 32 not in (a, b) and (a, b) != (65, 97) for a, b in pairwise(kinds))
    return changes * (5 if kinds.count(b"0") > 1 else 3.5) >= len(kinds) - kinds.count(b" ") > 0


def _is_code(data: bytes, start: int, end: int) -> bool:
    """Whether a value with no quotes is an expression. In a .env or a YAML file it is the secret itself."""
    value = data[start:end]
    if not (match := _VARIABLE.match(value)):
        return False
    variable, rest = match[0], value[match.end() :]
    is_dotted, longest = b"." in variable, max(re.split(rb"[._]", variable), key=len)
    is_named = _NAMED_VARIABLE.search(variable[-40:]) is not None
    if not is_named and len(longest) >= (20 if longest.isalpha() or is_dotted else 8) and _looks_random(longest):
        return False
    if rest.strip(b")]}:"):
        return bool(_CALL.match(rest))
    line = data[max(start - 80, 0) : start].rpartition(b"\n")[2]
    if not (before := _BEFORE.search(line)):
        return False
    name, quote, gap, sign = before.groups()
    is_statement = bool(gap) and sign != b":"
    if name.isupper() and sign == b"=" and not gap and not quote:
        return False
    if quote or (is_dotted and is_named) or variable.lower() == name.lower().rpartition(b".")[2]:
        return True
    if variable[-1:].isdigit() and not is_named:
        return False
    if is_statement and (line[:1].isspace() or name.startswith((b"self.", b"_"))):
        return True
    is_like_its_name = b"_" in name and variable.endswith(name.title().replace(b"_", b""))
    if sign == b":" and (is_like_its_name or _TYPE.match(data, start, end + 3)):
        return True
    is_in_words = is_dotted or b"_" in variable
    if rest or _CODE_AFTER.match(data, end, end + 40):
        return is_in_words or is_named or _CAMEL_CASE.fullmatch(variable) is not None
    return is_in_words if is_statement else is_named and variable[:1].isupper() and sign == b":"


def _bare(data: bytes, start: int, end: int) -> tuple[int, int]:
    value = data[start:end]
    is_folder = value.startswith(b"/") and data[max(start - 4, 0) : start] == b"PWD="
    if is_folder or is_template(value) or _is_code(data, start, end):
        return start, start
    if not any(opening in value for opening in b"([{"):
        end = start + len(value.rstrip(b")]}"))
    return (start, end) if end - start >= 6 else (start, start)


def _quoted(data: bytes, start: int, end: int) -> tuple[int, int]:
    quote = data[start : start + (2 if data[start] == ord("\\") else 1)]
    line = data[max(start - 200, 0) : start].rpartition(b"\n")[2]
    start, end = start + len(quote), end - len(quote)
    # As in `input("Password: ") + "x"`, where the quote ends a string, and what follows is code.
    is_closing = data[start] in b" ),+.%]}:;" and line.count(quote) % 2
    return (start, start) if is_closing or is_template(data[start:end]) else (start, end)


def _unclosed(data: bytes, start: int, end: int) -> tuple[int, int]:
    is_code = data[start] in b"),+.%]}:" or is_template(data[start:end])
    return (start, start) if is_code else (start, end)


def _token(data: bytes, start: int, end: int) -> tuple[int, int]:
    value = data[start:end].rstrip(b".:!")
    is_code = data[end : end + 1] == b"(" or value.endswith((b"PrivateKey", b"PublicKey"))
    is_secret = not is_code and is_token(data[max(start - 32, 0) : start], value)
    return start, start + len(value) * is_secret


def _argument(data: bytes, start: int, end: int) -> tuple[int, int]:
    """After `--password`, a plain word is more likely the rest of a sentence, unless it is long."""
    value = data[start:end]
    is_prose = (is_word(value) and len(value) < 10 and b"-" not in value) or re.fullmatch(rb"[A-Z_]+\]?", value)
    return (start, start) if is_prose or is_template(value) else (start, end)


def _plain(data: bytes, start: int, end: int) -> tuple[int, int]:
    return (start, start) if is_template(data[start:end]) else (start, end)


def _credentials(data: bytes, start: int, end: int) -> tuple[int, int]:
    return start, start if is_word(data[start:end]) else end


def _login(data: bytes, start: int, end: int) -> tuple[int, int]:
    """`user:password` in base64, unlike the word after "basic" in a sentence."""
    try:
        login = base64.b64decode(data[start:end] + b"==").decode()
    except ValueError:
        return start, start
    return start, end if ":" in login and login.isprintable() else start


def _url_password(data: bytes, start: int, end: int) -> tuple[int, int]:
    """It may hold an @, but so may what follows the host or the port."""
    if host := _HOST_AND_MORE.search(data, start, end):
        end = host.start()
    return (start, start) if re.match(rb"\d{1,5}[?,;|]", data[start:end]) else _plain(data, start, end)


def _pem(data: bytes, start: int, end: int) -> tuple[int, int]:
    """With no last line it runs to the end of the text. With no body it is only a mention."""
    body = data[end : end + _PEM_AHEAD].partition(b"-----")[0]
    if not (_PEM_BODY.search(body) and body.replace(b"\\n", b"").replace(b"\\r", b"").strip()):
        return start, start
    last = _PEM_END.search(data, end)
    return start, last.end() if last else len(data)


SECRETS = (
    Pattern(rf"{START}({'|'.join(_KEYS)})"),
    Pattern(rf"{START}(eyJ[\w-]{{8,}}\.eyJ[\w-]{{8,}}\.[\w-]*)"),
    Pattern(r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?(?:-----)?)", _pem, ahead=_PEM_AHEAD),
    # Hashes of passwords: crypt's formats, and Kerberos tickets.
    Pattern(r"(\$(?:[15689y]|2[abxy]|apr1|argon2i?d?|scrypt|pbkdf2[\w-]*|krb5\w+)\$[\w./$=,+@:*-]{20,})"),
    Pattern(r"(?:hooks\.slack\.com/(?:services|workflows|triggers)|discord(?:app)?\.com/api/webhooks)/([\w/-]{20,})"),
    Pattern(r"\.office(?:365)?\.com/webhook\w*/([\w@/-]{40,})"),
    Pattern(r"\b[Bb]earer ([\w.~+/-]{20,}=*)"),
    Pattern(r"\b[Bb]asic ([A-Za-z0-9+/]{8,}=*)", _login),
    Pattern(rf"{AUTHORIZATION}{_IS}{_OPENS}{CREDENTIALS}", _credentials),
    Pattern(r"""://[^\s:/@"']*:([^\s/"'\[][^\s/"']*)@""", _url_password),
    Pattern(rf"{_NAME}{_IS}(?:\[|[bru@])?{_QUOTED}", _quoted),
    Pattern(rf"""{_NAME}{_IS}\[?["']({_BARE}{{7,}})""", _unclosed),
    # The value may itself be a name and a value, and the search goes on only from its end.
    Pattern(rf"{_NAME}{_IS}((?:[\w.-]*{_NAME}{_IS}{_OPENS})*{_BARE}{{7,}})", _bare, ahead=40),
    Pattern(rf"(?:;|; |--)(?i:password|pwd)=({_BARE}{{3,6}})(?:[;\s\"']|$)", _plain),
    Pattern(rf"(?:{TOKEN_NAME}|{AUTHORIZATION})(?:{_IS}{_OPENS}|[\"'], ?[\"']| [\"']?)({TOKEN})", _token),
    Pattern(rf"(?:-{_NAME} +|{_NAME} [!=]==? |(?i:password)(?: is|:? for \S{{1,40}} is) ){_QUOTED}", _quoted),
    Pattern(rf"\n[ \t]{{1,16}}password +{_QUOTED}", _quoted),
    Pattern(rf"""(?:Credential|BasicAuth|\.login)\(["'][^"'\n]{{1,64}}["'], ?{_QUOTED}""", _quoted),
    Pattern(
        rf"(?:--[\w-]{{0,20}}{_NAME}| -Password|\blogin \S{{1,64}}\s{{1,12}}password)"
        rf" +([\w@#!%+*]{_BARE}{{3,}})",
        _argument,
    ),
    Pattern(rf"\s(?:-u|--user(?:name)?) +\S{{1,64}} +-p +[\"']?({_BARE}{{3,}})", _argument),
    Pattern(rf"\s(?:-u|--user) +[\"']?[A-Za-z][\w.@-]{{0,64}}:({_BARE}{{5,}})", _argument),
    Pattern(rf"<[\w:.-]{{0,32}}{_NAME}>([^<\n]{{4,}})</", _plain),
    Pattern(rf"""{_NAME}["'] +(?i:value)={_QUOTED}""", _quoted),
)
