"""What `redact` finds and what it leaves alone, beside Presidio's analyzer.

Personal data: TENTERHOOK_LABELLED names gzipped JSON Lines of `{"text", "spans": [[start, end, kind]]}`, such as
presidio-research's synthetic texts, by Microsoft. Both sides look for the same six kinds. A labelled value is found if
a match of its kind overlaps it, and a match is false if it overlaps no labelled value of its kind. Presidio runs as it
comes, with no threshold, on the spaCy model that TENTERHOOK_SPACY_MODEL names. The time is for every text, after a
first pass that warms both sides. Ours includes writing the placeholders.

Secrets: TENTERHOOK_SECRET_RULES names Nosey Parker's folder of rules, by Praetorian. An example counts as found if
redacting secrets changes it. Every rule counts, also those for what is no secret, such as a bucket's name. A second
row counts the rules' negative examples that change. Many of those are near misses of one rule, and still secrets.

Source: each Python file of five installed libraries is redacted whole, with every kind. It is damaged if it no longer
parses, or if any token but a string or a comment differs.
"""

import ast
import gzip
import io
import json
import os
import tokenize
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from time import perf_counter

from benchmarks.harness.processes import RunFailed
from benchmarks.harness.results import US, Result, Row, Target
from benchmarks.harness.rounds import Figures, Plan, take_turns
from tenterhook.policies._redact.finder import Finder
from tenterhook.policies._redact.redaction import Redaction

PRESIDIO, ALL = "Presidio", "all that there are"
KINDS = {
    "card": "CREDIT_CARD",
    "phone": "PHONE_NUMBER",
    "email": "EMAIL_ADDRESS",
    "iban": "IBAN_CODE",
    "ssn": "US_SSN",
    "ip": "IP_ADDRESS",
}
LIBRARIES = ("redis", "aiohttp", "urllib3", "pydantic", "openai")

Span = tuple[int, int, str]


def measure(plan: Plan) -> Result:
    with gzip.open(_path("TENTERHOOK_LABELLED"), "rt") as lines:
        texts = [json.loads(line) for line in lines][:: plan.size(1, 10)]
    finder = Finder(list(KINDS), {})
    analyze = _presidio()
    sides = {
        US: partial(_personal, texts, partial(_our_spans, finder), lambda text: Redaction(finder).text(text)),
        PRESIDIO: partial(_personal, texts, analyze, analyze),
    }
    rounds = take_turns(plan, sides)
    # These are counts, so one round is enough.
    (found, examples), (damaged, files) = _secrets(), _source(plan)
    rounds[US][0] |= found | damaged
    rounds[ALL] = [examples | files]
    rows = [
        *(Row(f"Found, {kind}", kind, "count", PRESIDIO, Target("ratio at least", 1)) for kind in KINDS),
        Row("False matches", "false", "count", PRESIDIO, Target("ratio at most", 1)),
        Row("Time for all the texts", "time", "ms", PRESIDIO, Target("ratio at most", 0.01)),
        Row("Nosey Parker's examples found", "examples", "count", ALL, Target("ratio at least", 0.8)),
        Row("Its negative examples changed", "negatives", "count", ALL),
        Row("Source files damaged", "damaged", "count", ALL, Target("under", 1)),
        Row("Source files changed in a string or a comment", "changed", "count", ALL),
    ]
    labelled = Counter(kind for text in texts for _, _, kind in text["spans"])
    counts = ", ".join(f"{labelled[theirs]} {ours}" for ours, theirs in KINDS.items())
    return Result(rounds, rows, [f"{len(texts)} texts, with {counts}.", f"The libraries: {', '.join(LIBRARIES)}."])


def _path(variable: str) -> Path:
    if not (given := os.environ.get(variable)) or not Path(given).exists():
        raise RunFailed(f"set {variable} to a path: benchmarks/measures/redaction.py says of what")
    return Path(given)


def _presidio() -> Callable[[str], list[Span]]:
    import spacy
    from presidio_analyzer import AnalyzerEngine
    from presidio_analyzer.nlp_engine import SpacyNlpEngine

    engine = SpacyNlpEngine()
    engine.nlp = {"en": spacy.load(_path("TENTERHOOK_SPACY_MODEL"))}
    analyzer = AnalyzerEngine(nlp_engine=engine)
    # Its check of an address would first download the list of public suffixes.
    import tldextract

    tldextract.extract = tldextract.TLDExtract(suffix_list_urls=(), cache_dir=None)
    entities = list(KINDS.values())
    return lambda text: [(each.start, each.end, each.entity_type) for each in analyzer.analyze(text, "en", entities)]


def _our_spans(finder: Finder, text: str) -> list[Span]:
    data = text.encode()
    found = [(start, end, label) for start, end, label in finder.find(data, float("inf")) if label]
    return [(len(data[:start].decode()), len(data[:end].decode()), KINDS[label.lower()]) for start, end, label in found]


def _personal(texts: list[dict], spans_in: Callable[[str], list[Span]], timed: Callable[[str], object]) -> Figures:
    figures: Figures = dict.fromkeys([*KINDS, "false"], 0)
    for text in texts:
        found = spans_in(text["text"])
        figures["false"] += sum(not _overlaps(span, text["spans"]) for span in found)
        for ours, theirs in KINDS.items():
            figures[ours] += sum(_overlaps(span, found) for span in text["spans"] if span[2] == theirs)
    began = perf_counter()
    for text in texts:
        timed(text["text"])
    return figures | {"time": (perf_counter() - began) * 1000}


def _overlaps(span: Span, others: Iterable[Span]) -> bool:
    return any(kind == span[2] and start < span[1] and span[0] < end for start, end, kind in others)


def _secrets() -> tuple[Figures, Figures]:
    import yaml

    finder, files = Finder(["secret"], {}), _path("TENTERHOOK_SECRET_RULES").rglob("*.yml")
    rules = [rule for file in files for rule in yaml.safe_load(file.read_text()).get("rules", ())]
    found, total = {}, {}
    for figure, key in (("examples", "examples"), ("negatives", "negative_examples")):
        examples = [example for rule in rules for example in rule.get(key) or ()]
        found[figure], total[figure] = sum(Redaction(finder).text(each) != each for each in examples), len(examples)
    return found, total


def _source(plan: Plan) -> tuple[Figures, Figures]:
    finder = Finder([*KINDS, "secret"], {})
    files = [file for name in LIBRARIES for file in sorted(Path(find_spec(name).origin).parent.rglob("*.py"))]
    texts = [file.read_text() for file in files[:: plan.size(1, 20)]]
    changed = [(old, new) for old in texts if (new := Redaction(finder).text(old)) != old]
    damaged = sum(_code_of(old) != _code_of(new) for old, new in changed)
    return {"damaged": damaged, "changed": len(changed) - damaged}, {"damaged": len(texts), "changed": len(texts)}


def _code_of(source: str) -> list[str] | None:
    try:
        ast.parse(source)
    except SyntaxError:
        return None
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    texts = ("STRING", "COMMENT", "FSTRING_MIDDLE")
    return ["" if tokenize.tok_name[token.type] in texts else token.string for token in tokens]
