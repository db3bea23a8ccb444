"""Records with a text and character spans, which are known by their shape."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from typing import Any

from ._document import Document, Record
from ._names import LIST, TEXT, matching
from ._reading import Column, Need, Reading
from ._records import RESHAPE, SURROGATE, key_of
from ._source import CorpusError, shown
from ._spans import CODE_POINTS, EXACT, UTF_16, Draft, Text, Written, texts

Placed = Iterable[tuple[str, int, Any]]  # each record with its place and its line

_TYPE_KEYS = ["labels?", "type", r"entity_group|\w*(type|label)", "tag|category|class"]
_EDGE = r"(char_?)?({})(_?(offset|pos|position|idx|index|char|ix))?"
_EDGES = [("start", _EDGE.format("start|begin")), ("end", _EDGE.format("end|stop"))]
_PAIR = "span|offsets?|pos|position|range|char_span"
# A list with such a name is meant to hold spans, though it is empty or malformed.
_USUAL = re.compile(r"(input_|gold_)?(labels?|spans|entities|ents|annotations?)|pred\w*")
_OTHER = re.compile(r"(input_)*(tokens|words|sents|sentences|relations)")  # with offsets too
_UPLOAD = re.compile(r"(/data/(upload|local-files)/|(s3|gs|azure-blob)://)\S.*|https?://\S+\.txt")
_TASK_KEYS = {"annotations", "completions", "predictions"}
_FEW_TEXTS = 10  # that may well hold no entity, one after another
_EXAMPLE = '[0, 4, "PER"] or {"start": 0, "end": 4, "label": "PER"}'


def documents(reading: Reading, records: Placed) -> Iterator[Text]:
    def draft(place: str, item: Any) -> Draft:
        if not isinstance(item, Document):
            raise CorpusError(f"{place}: expected a Document like the first, got {shown(item)}")
        sides = [x for x in (item.spans, item.predicted) if x is not None]
        details = {"tokens": item.tokens, "record": item.record, "line": item.line}
        return Draft(place, item.text, [[Written(place, *x) for x in y] for y in sides], details)

    return texts(reading, (draft(place, item) for place, _, item in records), EXACT, EXACT)


def span_records(
    reading: Reading, head: list[Record], records: Placed, is_spacy: bool
) -> Iterator[Text]:
    """As doccano, Prodigy, Label Studio's JSON-MIN, `seqlabel annotate` and many others write."""
    options, need, first = reading.options, reading.need, head[0]
    text_key = _text_key(first, options.token_column)
    keys = {x for y in head for x in y if y[x] in ([], {}) and _USUAL.fullmatch(str(x))}
    keys = keys.union(*map(span_keys, head))
    # Predictions with no tokens may begin with no entity, and the gold must not pass for them.
    is_idle = all(x.get("entities") == [] for x in head) and len(keys) > 1
    ours = "entities" if is_idle or any(map(_has_confidences, head)) else None
    predicted = ours or min((x for x in keys if str(x).startswith("pred")), default=None)
    if need is Need.PREDICTIONS and options.predicted_column:
        predicted = key_of(first, options.predicted_column)
    is_prodigy = any("answer" in x for x in head)  # which writes no list for a text with no spans
    has_gold = is_prodigy or bool(keys - {predicted})
    chosen = options.tag_column and key_of(first, options.tag_column)
    if need is Need.PREDICTED_TAGS or not (has_gold or need is Need.PREDICTIONS):
        chosen = chosen or predicted
    if need is Need.TOKENS and not (has_gold or chosen):
        raise reading.refusal("got text with no tokens; tag it with `seqlabel annotate`")
    if not (any(chosen in x for x in head) if chosen else has_gold):
        cause = f"expected a list of spans such as {chosen or 'label'!r}, got the keys"
        advice = ", or give the gold file first" * (need is Need.PREDICTIONS)
        raise reading.refusal(
            f"{cause} {shown(list(first))}; choose it with `tag_column=`{advice}{RESHAPE}"
        )
    if need is Need.PREDICTIONS and not any(predicted in x for x in head):
        raise reading.refusal("there are no predictions; give two files, or `predicted_column=`")

    def drafts() -> Iterator[Draft]:
        seen, unlabelled, at_end = {chosen} if chosen else set(), 0, 0
        # JSON-MIN has a record for each annotation of a task, and one for a task that has none.
        for _, group in groupby(records, lambda x: x[2].get("id", x) if _is_task(x[2]) else x):
            (place, number, record), *_ = versions = list(group)
            seen |= {x for *_, y in versions if not chosen for x in span_keys(y)} - {predicted}
            if is_idle and not chosen and record.get("entities") and not _has_confidences(record):
                seen |= keys  # since they are not ours after all
            if len(seen) > 1:
                cause = f"expected one list of spans, got {shown(sorted(seen))}"
                raise CorpusError(f"{place}: {cause}; choose it with `tag_column=`")
            if record.get("_view_id") == "ner" and options.format != "spans":
                cause = "texts from Prodigy's binary view may lack some of their entities"
                raise CorpusError(f'{place}: {cause}; if all are marked, pass `format="spans"`')
            text, key = _text(place, record, text_key, _is_task(record)), min(seen, default=None)
            if _is_task(record):
                done = [x for *_, x in versions if x["annotation_id"] not in (None, "")]
                sides = _agreed(reading, place, [(x["annotator"], x.get(key)) for x in done])
            elif record.get("answer") in ("reject", "ignore"):
                sides = []
                reading.leave_out(place, "texts left out, since their answer is not 'accept'")
            else:  # Until a record has spans, a cell that could not be read may hold some.
                unread = (x for x in map(record.get, keys) if isinstance(x, str) and LIST.match(x))
                sides = [_spans(reading, place, record.get(key) if key else next(unread, None))]
            if sides and need is Need.PREDICTIONS:
                sides.append(_spans(reading, place, record.get(predicted)))
            others = {x: record[x] for x in record if x not in (text_key, key, "tokens")}
            yield Draft(place, text, sides, {"record": others, "line": number})
            unlabelled, at_end = (unlabelled, 0) if any(sides[:1]) else (unlabelled + 1, at_end + 1)
        # doccano exports the texts that nobody has reached as if they held no entities.
        if unit == UTF_16 and not options.format and at_end > max(_FEW_TEXTS, unlabelled / 2):
            cause = f"the last {at_end} texts have no spans, as if nobody had labelled them yet"
            advice = 'export only the approved texts, or if these are done pass `format="spans"`'
            raise CorpusError(f"{place}: {cause}; {advice}")

    # doccano counts as JavaScript does. The others are written in Python.
    is_python = is_prodigy or is_spacy or _is_task(first)
    unit = UTF_16 if "Comments" in first else CODE_POINTS if is_python else None
    units = (EXACT if ours and key == ours else unit for key in (chosen, predicted))
    return texts(reading, drafts(), *units)


def label_studio(reading: Reading, head: list[Record], tasks: Placed) -> Iterator[Text]:
    """The full JSON export: tasks, each with its data, annotations and predictions."""
    options, used, kinds = reading.options, set[str](), set[str]()
    # An export may list its predictions by their ids alone.
    lists = [task.get("predictions") for task in head]
    has_predictions = any(isinstance(x, list) and x and isinstance(x[0], dict) for x in lists)
    if reading.need is Need.PREDICTIONS and not has_predictions:
        raise reading.refusal("the tasks have no predictions; give two files")
    is_guess = reading.need is Need.PREDICTED_TAGS and has_predictions
    wanted = [("predictions" if is_guess else "annotations", options.tag_column)]
    if reading.need is Need.PREDICTIONS:
        wanted.append(("predictions", options.predicted_column or options.tag_column))

    def regions(place: str, annotation: Record, layer: Column | None) -> list[Any]:
        results = _objects(place, "result", annotation.get("result") or [])
        found = [x for x in results if isinstance(x.get("value"), dict) and "start" in x["value"]]
        labelled = [x for x in found if "labels" in x["value"]]
        ids = {str(x.get("id")) for x in labelled}  # choices and notes repeat a region's offsets
        if odd := [x.get("type") for x in found if str(x.get("id")) not in ids]:
            raise CorpusError(f"{place}: expected spans of the type 'labels', got {shown(odd[0])}")
        kinds.update(str(x.get("type")) for x in results)
        used.update(str(x.get("from_name")) for x in labelled)
        return [x["value"] for x in labelled if layer in (None, x.get("from_name"))]

    def side(place: str, task: Record, key: str, layer: Column | None) -> list[list[Written]]:
        done = [x for x in _objects(place, key, task.get(key) or []) if not x.get("was_cancelled")]
        done = [x for x in done if x.get("ground_truth") and not options.annotator] or done
        versions = [regions(place, x, layer) for x in done]
        if key == "predictions" and len(done) < 2:
            return [_spans(reading, place, versions and versions[0])]
        names = [x.get("completed_by", x.get("model_version")) for x in done]
        names = [x.get("email", x.get("id")) if isinstance(x, dict) else x for x in names]
        return _agreed(reading, place, list(zip(names, versions, strict=True)))

    def drafts() -> Iterator[Draft]:
        for place, number, task in tasks:
            (data,) = _objects(place, "data", [task.get("data")])
            text = _text(place, data, key := _text_key(data, options.token_column), is_task=True)
            task = {"annotations": task.get("completions")} | task  # as before its release 1.0
            sides = side(place, task, *wanted[0])
            sides += side(place, task, *wanted[1]) if sides and wanted[1:] else []
            others = {"id": task.get("id"), **{x: data[x] for x in data if x != key}}
            yield Draft(place, text, sides, {"record": others, "line": number})
        if kinds and not used:
            raise reading.refusal(f"expected results of the type 'labels', got {shown(min(kinds))}")
        if used and any(layer and layer not in used for _, layer in wanted):
            raise reading.refusal(f"choose a from_name of {shown(sorted(used))} with `tag_column=`")

    return texts(reading, drafts(), CODE_POINTS, CODE_POINTS)


def format_of(first: Record, reading: Reading) -> str | None:
    """That of span data which begins with this record, if it is span data."""
    if is_full_task(first):
        return "label-studio"
    has_text = holds_text(first) or type(first.get(str(reading.options.token_column))) is str
    return "spans" if has_text or span_keys(first) else None


def is_full_task(record: Record) -> bool:
    return isinstance(record.get("data"), dict) and not _TASK_KEYS.isdisjoint(record)


def holds_text(record: Record) -> bool:
    return bool(matching(tuple(key for key, x in record.items() if isinstance(x, str)), *TEXT))


def _text_key(record: Record, chosen: Column | None) -> str:
    """The chosen one, or the only one with a name that fits best, or the only one with a string."""
    if chosen is not None:
        return key_of(record, chosen)
    found = matching(tuple(key for key, x in record.items() if isinstance(x, str)), *TEXT, ".*")
    return found[0] if len(found) == 1 and "text" not in record else "text"


def _text(place: str, record: Record, key: str, is_task: bool) -> str:
    if not isinstance(text := record.get(key), str) or SURROGATE.search(text):
        found = shown(text) if key in record else f"the keys {shown(list(record))}"
        cause = f"expected text in {shown(key)}, got {found}; name its key with `token_column=`"
        raise CorpusError(f"{place}: {cause}{RESHAPE}")
    if is_task and _UPLOAD.fullmatch(text):
        cause = f"the task holds the path of an upload, {shown(text)}, and not its text"
        raise CorpusError(f"{place}: {cause}; put the file's text in its place")
    return text


def _agreed(reading: Reading, place: str, found: list[tuple[Any, Any]]) -> list[list[Written]]:
    """The spans of the annotator who is asked for, or those that all agree on, if there are any."""
    if asked := reading.options.annotator:
        named = [x for x in found if str(x[0]) in asked.split(",")]
        found = found[-1:] if asked == "last" else named
    sides = [_spans(reading, place, items) for _, items in found]
    if len({frozenset(repr(x[1:4]) for x in spans) for spans in sides}) > 1:
        cause = f"the annotations by {shown([name for name, _ in found])} differ"
        raise CorpusError(f'{place}: {cause}; choose with `annotator=`, or `annotator="last"`')
    if not sides:
        reading.leave_out(place, "tasks left out, since they were skipped or never annotated")
    return sides[:1]


def _spans(reading: Reading, place: str, items: Any) -> list[Written]:
    if isinstance(items, dict) and _is_by_type(items):
        return [
            Written(place, start, end, type_, quote)
            for type_, quotes in items.items()
            for quote, pairs in (quotes if isinstance(quotes, dict) else {None: quotes}).items()
            for start, end in pairs or ()
        ]
    if not isinstance(items, list | None):
        raise CorpusError(f"{place}: expected a list of spans, got {shown(items)}")
    found = []
    for item in chain.from_iterable(map(_points, items or ())):
        if (span := _span(place, item)) is None:
            raise CorpusError(f"{place}: expected a span such as {_EXAMPLE}, got {shown(item)}")
        # Label Studio may give one stretch of text several types, or none.
        if span.type == [] or (isinstance(item, dict) and item.get("answer") == "reject"):
            reading.leave_out(place, "spans left out, since they are rejected or have no type")
        elif isinstance(span.type, list):
            found += [span._replace(type=x) for x in span.type]
        else:
            found.append(span)
    return found


def _points(item: Any) -> list[Any]:
    """DataTurks lists all the places of one label."""
    points = item.get("points") if isinstance(item, dict) else None
    is_list = isinstance(points, list) and {*map(type, points)} == {dict}
    return [item | point for point in points or ()] if is_list else [item]


def _span(place: str, item: Any) -> Written | None:
    """Two offsets with a type, in a list or under names. Other strings may quote it."""
    if isinstance(item, list | tuple) and len(item) >= 3:
        if len(item) > 3 or isinstance(item[0], str):
            numbers, strings = ([x for x in item if isinstance(x, str) == y] for y in (False, True))
            strings = strings[len(strings) > 2 :]  # an id, before the type and the quote
            if len(numbers) == 2:
                return Written(place, numbers[0], numbers[1], None, None, strings)
        return Written(place, *item) if len(item) == 3 else None
    if not isinstance(item, dict):
        return None
    keys = tuple(item)
    offsets = [item[key] for edge in _EDGES for key in matching(keys, *edge)[:1]]
    offsets = offsets or next((item[x] for x in matching(keys, _PAIR) if _is_pair(item[x])), [])
    if not offsets and type(item.get("offset")) is type(item.get("length")) is int:
        offsets = [item["offset"], item["offset"] + item["length"]]
    if not offsets:
        return None
    key = next(
        iter(matching(keys, *_TYPE_KEYS, *["entity"] * ("value" in item))), None
    )  # as in Rasa
    strings = [x for name, x in item.items() if type(x) is str and name not in (key, "text", "id")]
    return Written(place, offsets[0], [*offsets, None][1], item.get(key), item.get("text"), strings)


def _is_pair(value: Any) -> bool:
    return isinstance(value, list | tuple) and list(map(type, value)) == [int, int]


def _is_by_type(value: dict[Any, Any], least: int = 0) -> bool:
    """As in ``{"name": {"Mira": [[0, 3]]}}``, or with no quotes. Arrow adds others as nulls."""
    lists = [x for y in value.values() for x in (y.values() if isinstance(y, dict) else [y])]
    lists = [x for x in lists if x is not None]
    return len(lists) >= least and all(type(x) is list and all(map(_is_pair, x)) for x in lists)


def span_keys(record: Record) -> set[str]:
    return {key for key, value in record.items() if _holds_spans(str(key), value)}


def _holds_spans(key: str, value: Any) -> bool:
    if isinstance(value, dict):
        return any(value.values()) and _is_by_type(value, least=1)
    if not isinstance(value, list) or not value or _OTHER.fullmatch(key):
        return False
    if _USUAL.fullmatch(key):
        return not isinstance(value[0], str)
    if (span := _span("", _points(value[0])[0])) is None or type(span.start) is not int:
        return False
    return bool(span.strings) or isinstance(span.type, str) or isinstance(value[0], dict)


def _has_confidences(record: Record) -> bool:
    """As in what `seqlabel annotate` writes."""
    items = [x[0] for x in map(record.get, ("entities", "tokens")) if isinstance(x, list) and x]
    return "entities" in record and any(isinstance(x, dict) and "confidence" in x for x in items)


def _is_task(record: Record) -> bool:
    return "annotation_id" in record and "annotator" in record


def _objects(place: str, key: str, items: Any) -> list[Record]:
    if not isinstance(items, list) or not all(isinstance(x, dict) for x in items):
        raise CorpusError(f"{place}: expected JSON objects in {key!r}, got {shown(items)}")
    return items
