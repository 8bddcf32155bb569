"""What numbers, addresses, placeholders and tags look like.

Each repetition is bounded, or stops where the next match could start, so a search is linear.
"""

from functools import cache

import regex

UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Tibetan}\p{Line_Break=SA}]")
LETTER = rf"[[\p{{L}}\p{{M}}\d]--{UNSPACED.pattern}]"  # or a digit, of a script with spaces
ENTITY = r"&(?:\#\d{1,7}|\#[xX][\da-fA-F]{1,6}|[A-Za-z][A-Za-z\d]{1,31});"
ICU_HEAD = r"\{\s*+\w++\s*+,\s*+(?:plural|selectordinal|select)\s*+,\s*+(?:offset:\s*+\d++\s*+)?"

_ATTRIBUTE = r"""\s++[\p{L}_:@][\w:.@-]*+(?:\s*+=\s*+(?:"[^"]*+"|'[^']*+'|[^\s<>"']++))?"""
_ATTRIBUTES = rf"(?:{_ATTRIBUTE}){{0,64}}+\s*+"
_TAG = rf"""
    <(?P<name>(?i:bpt|ept|ph|it|ut|script|style)){_ATTRIBUTES}(?<!/)>    # its content is code
        (?:(?!</?(?P=name)\b).)*+</(?P=name)>
  | </?(?P<name>\p{{L}}[\w:.-]*+|\d++){_ATTRIBUTES}/?>
  | <!--(?:(?!<!--|-->).)*+--> | <!\[CDATA\[ | \]\]>(?<=<!\[CDATA\[.{{0,2000}}) | <[?!]\w[^<>]*+>
"""
_CUT_TAG = r"""<\p{L}[\w:-]*+(?=\s++[\w:-]++=["'])|<!--"""

_URL_LETTER = rf"[{LETTER}--\p{{Hangul}}]"  # Korean particles cling to an address.
_URL_PART = rf"""
    (?!&(?:lt|gt|quot|nbsp);)[{_URL_LETTER}/=&\#%+@$|^\\-]
  | \([^\s()<>"\p{{Cc}}]*+\) | \[[\w:]*+\](?!\() | \{{\w*+\}}
"""
_ADDRESS = rf"""
    (?: (?i:https?://|www\.|mailto:)
      | (?<![a-z])(?![a-z]{{0,16}}https?:)[a-z][a-z\d+]{{1,15}}://
      | (?<![{LETTER}.-])(?:[a-z\d-]{{1,63}}+\.){{1,4}}
        (?=(?:com|org|net|edu|gov|info|io|eu|de|fr|uk|jp|cn)(?!{_URL_LETTER}|[\w.]{{0,64}}@))
    ) (?:[.,;:!?*_~']*+(?:{_URL_PART}))++                        # punctuation never ends it
  | (?:\G|(?<!{LETTER})){LETTER}[{LETTER}._+'-]{{0,63}}+@
    (?:[{LETTER}-]{{1,63}}+\.){{1,8}}{_URL_LETTER}++
"""

_FIELD = r"[^{}<\p{Cc}]|<(?![/\p{L}])"  # in braces, where < may align but starts no tag
_PRINTF = r"""
    %(?:\d+\$|\(\w+\)|<\w+>)?[-+\#0]{0,3}(?:\d{1,3}|\*)?(?:\.(?:\d{1,3}|\*))?
    (?:hh?|ll?|[zjtL])?[diouxXeEfFgGaAcspnr@]
"""
_PLACEHOLDER = rf"""
    [$%\#]?(?!{ICU_HEAD})\{{(?:{_FIELD}|\{{(?:{_FIELD}){{0,100}}+\}}){{0,100}}+\}}
  | %[A-Z_]{{2,40}}% | %%
  | {_PRINTF}(?!\p{{Ll}}) | %L?[1-9]\d?(?![\d$]|[.,]\d) | {_PRINTF}  # %1den is Qt's %1 and a word
  | \$[A-Za-z_][A-Za-z\d]*+(?:_[A-Za-z\d]++)*+ | \$\([^()\p{{Cc}}]{{1,100}}\)
  | <%[^<>\p{{Cc}}]{{1,200}}%> | __[A-Za-z](?:_?[A-Za-z\d]){{0,60}}+__ | \\[nrt](?!\p{{Ll}})
  | (?<![\p{{Cased}}`])`(?!\s)[^`\p{{Cc}}]{{1,200}}+(?<!\s)`(?![\p{{Ll}}`])
  | (?<=<code>)[^<\p{{Cc}}]++(?=</code>)
"""

_SPACE = r"[\x20\xa0\u2009\u202f]"
_DIGITS = r"[\d¼-¾⅐-⅞]++"
_SIGN = rf"(?<![{LETTER}%+-]|\d[\p{{Sc}}\p{{Han}}])[-−–+±]"  # and no hyphen, as in 5€-10€
_AFFIX = r"\p{Cased}{1,8}+(?!\p{Cased})(?<!\p{Ll}{5})"  # the km of 5km, but not a whole word
# Endings and short words that are translated, as in 74th.
_ENDING = r"(?:st|nd|rd|th|r?e|ern?|ère|ème|s?te[mnrs]?|(?<=0)s|[ºª]|гг?|mal|Euro)"
_NUMBER = rf"""
    # A telephone number, or else a prefix, digits with their separators, and a unit.
    (?<![\p{{Cased}}\d])\+\d{{1,3}}(?:[\x20/-]?(?:\(\d{{1,5}}\)|\d{{2,12}}+)){{2,6}}(?![.,]?\d)
  | (?: (?:\G|(?<!\p{{Cased}}))(?:\p{{Lu}}{{2,8}}-|\p{{Lu}}{{1,3}}\p{{Sc}}|{_AFFIX})
      | (?:{_SIGN})?(?:\p{{Sc}}{_SPACE}?-?|%)?(?:(?<![^\s(\p{{Sc}}+−-])\.)?
    ) {_DIGITS}
    (?: (?:[.,:/×–'’\u066b\u066c-]|[eE][-+]|\p{{Cased}}{{1,8}}+){_DIGITS}
      | (?<=(?<!\d)\d{{1,3}}){_SPACE}\d{{3}}(?!\d)                       # thousands
    )*+ (?:[.,][-–](?={_SPACE}?\p{{Sc}}))?
    (?: {_SPACE}?(?!(?&placeholder)(?!\p{{Ll}}))(?:[%％٪‰]|\p{{Sc}}(?!\d)|°(?:[CF]\b)?)
      | %(?=-\p{{L}}) | (?!{_ENDING}\b){_AFFIX}[²³]?
    )?
"""

_MARKDOWN = r"""
    (?<!\\)(?: (?:\G|(?<!\*))\*{1,3}+(?!\*) | (?<!_)_{1,3}+(?!_) | ~~ )
  | !?\[(?=[^\[\]]*+\]\() | \]\((?:[^\s()]|\([^\s()]*+\))*+(?:\x20"[^"]{0,200}")?\)
"""


@cache
def token_pattern() -> regex.Pattern[str]:
    """The name of a match's outermost group is its kind. Compiling it takes a moment."""
    kinds = {
        "tag": _TAG,
        "cut_tag": _CUT_TAG,
        "icu_head": ICU_HEAD,
        "entity": ENTITY,
        "address": _ADDRESS,
        "placeholder": _PLACEHOLDER,
        "number": _NUMBER,
        "markdown": _MARKDOWN,
        "icu_sign": r"[}\#]",
    }
    choices = "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in kinds.items())
    return regex.compile(choices, regex.VERSION1 | regex.VERBOSE | regex.DOTALL)
