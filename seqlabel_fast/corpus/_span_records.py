"""Records with a text and character spans, which are known by their shape."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from seqlabel_fast.corpus._document import Record
from seqlabel_fast.corpus._format import Column, Need, Request
from seqlabel_fast.corpus._records import SURROGATE, key_of, matching
from seqlabel_fast.corpus._source import CorpusError, shown
from seqlabel_fast.corpus._spans import CODE_POINTS, UTF_16, Draft, Side, SpanData, Written

_TEXT_KEYS = ["text", "data", r"(\w+_)?(text|content|sentence)", ".*"]  # in order of preference
_TYPE_KEYS = ["labels?", "type", r"entity_group|\w*(type|label)", "tag|category|class"]
_START, _END = (
    rf"(char_?)?({x})(_?(offset|pos|position|idx|index|char|ix))?"
    for x in ("start|begin", "end|stop")
)
_PAIR = "span|offsets?|pos|position|range|char_span"
# A list with such a name is meant to hold spans, though it is empty or malformed.
_USUAL_KEY = re.compile(
    r"(input_|gold_|pred\w*_)?(labels?|spans|entities|ents|annotations)|pred\w*"
)
_OTHER_KEY = re.compile(r"(input_)*(tokens|words|sents|sentences|relations)")  # with offsets too
_UPLOAD = re.compile(r"(/data/(upload|local-files)/|(s3|gs|azure-blob)://)\S.*|https?://\S+\.txt")
_EXAMPLE = '[0, 4, "PER"] or {"start": 0, "end": 4, "label": "PER"}'
_GOLD, _PREDICTED = "annotations", "predictions"


class _RecordsOfSpans(SpanData):
    def places(self) -> Iterator[tuple[str, int, Record]]:
        """An array may be all on one line, so its records go by their numbers too."""
        records = self.request.records
        for index, (number, record) in enumerate(records, 1):
            more = f": record {index}" if records.container == "array" else ""
            yield f"{self.source.name}:{number}{more}", number, record

    def text(self, place: str, record: Record, key: str) -> str:
        text = record.get(key)
        if not isinstance(text, str) or SURROGATE.search(text):
            found = shown(text) if key in record else f"the keys {shown(list(record))}"
            cause = f"expected text in {shown(key)}, got {found}; name its key with `token_column=`"
            raise CorpusError(f"{place}: {cause}")
        return text

    def refuse_upload(self, place: str, text: str) -> None:
        if _UPLOAD.fullmatch(text):
            cause = f"the task holds the path of an upload, {shown(text)}, and not its text"
            raise CorpusError(f"{place}: {cause}; put the file's text in its place")

    def spans(self, place: str, items: Any) -> list[Written]:
        if isinstance(items, dict) and _is_by_type(items):
            return [
                Written(place, start, end, type_, quote)
                for type_, quotes in items.items()
                for quote, pairs in (quotes if isinstance(quotes, dict) else {None: quotes}).items()
                for start, end in pairs
            ]
        if not isinstance(items, list | None):
            raise CorpusError(f"{place}: expected a list of spans, got {shown(items)}")
        found = []
        for item in items or ():
            if (span := _span(place, item)) is None:
                raise CorpusError(f"{place}: expected a span such as {_EXAMPLE}, got {shown(item)}")
            # Label Studio may give one stretch of text several types, or none.
            if span.type == [] or (isinstance(item, dict) and item.get("answer") == "reject"):
                self.lose(place, "spans left out, since they are rejected or have no type")
            elif isinstance(span.type, list):
                found += [span._replace(type=x) for x in span.type]
            else:
                found.append(span)
        return found

    def one_of(self, place: str, versions: list[tuple[Any, list[Written]]]) -> list[Written] | None:
        """The spans of the annotator who is asked for, or those that all agree on."""
        asked = (self.options.annotator or "").split(",")
        if asked == ["last"]:
            versions = versions[-1:]
        elif self.options.annotator:
            versions = [x for x in versions if str(x[0]) in asked]
        if len({frozenset(repr(x[1:4]) for x in spans) for _, spans in versions}) > 1:
            cause = f"the annotations by {shown([name for name, _ in versions])} differ"
            raise CorpusError(f'{place}: {cause}; choose with `annotator=`, or `annotator="last"`')
        if not versions:
            self.lose(place, "tasks left out, since they were skipped or never annotated")
        return versions[0][1] if versions else None


class SpanRecords(_RecordsOfSpans):
    """As doccano, Prodigy, Label Studio's JSON-MIN, `seqlabel annotate` and many others write."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        options, head = self.options, request.records.head
        first = head[0] if head else {}
        self._text_key = _text_key(first, options.token_column)
        keys = {x for y in head for x in y if y[x] in ([], {}) and _USUAL_KEY.fullmatch(str(x))}
        keys = keys.union(*map(_span_keys, head))
        self._is_ours = any(map(_has_confidences, head))
        self._predicted = (
            "entities"
            if self._is_ours
            else min((x for x in keys if str(x).startswith("pred")), default=None)
        )
        if self.need is Need.PREDICTIONS and options.predicted_column:
            self._predicted = key_of(first, options.predicted_column)
        # Prodigy writes no list for a text that has no spans.
        has_gold = bool(keys - {self._predicted}) or any("answer" in x for x in head)
        # With no key, each record's one other list of spans is read.
        self._key = None if options.tag_column is None else key_of(first, options.tag_column)
        if self.need is Need.PREDICTED_TAGS or not (has_gold or self.need is Need.PREDICTIONS):
            self._key = self._key or self._predicted
        self._seen: set[str] = set()
        if head and self.need is Need.TOKENS and not (has_gold or self._key):
            raise request.error("got text with no tokens; tag it with `seqlabel annotate`")
        if head and not (any(self._key in x for x in head) if self._key else has_gold):
            raise request.error(
                f"expected a list of spans such as {self._key or 'label'!r}, got the keys "
                f"{shown(list(first))}; choose it with `tag_column=`"
            )
        if head and self.need is Need.PREDICTIONS and not any(self._predicted in x for x in head):
            raise request.error(
                "there are no predicted spans; give two files, or `predicted_column=`"
            )

    def drafts(self) -> Iterator[Draft]:
        # JSON-MIN has a record for each annotation of a task, and one for a task that has none.
        for _, group in groupby(
            self.places(), lambda x: x[2].get("id", object()) if _is_task(x[2]) else object()
        ):
            (place, number, record), *_ = versions = list(group)
            text = self.text(place, record, self._text_key)
            keys = [self._key or self._only_key(place, x) for *_, x in versions]
            others = {x: record[x] for x in record if x not in (self._text_key, *keys, "tokens")}
            if record.get("_view_id") == "ner" and self.options.format != "spans":
                cause = "texts from Prodigy's binary view may lack some of their entities"
                raise CorpusError(f'{place}: {cause}; if all are marked, pass `format="spans"`')
            spans: list[Written] | None = None
            if _is_task(record):
                self.refuse_upload(place, text)
                done = [x for *_, x in versions if x["annotation_id"] not in (None, "")]
                key = keys[-1] or ""
                spans = self.one_of(
                    place, [(x["annotator"], self.spans(place, x.get(key))) for x in done]
                )
            elif record.get("answer") in ("reject", "ignore"):
                self.lose(place, "texts left out, since their answer is not 'accept'")
            else:
                spans = self.spans(place, record.get(keys[0] or ""))
            sides = [] if spans is None else [self._side(record, keys[0], spans)]
            if sides and self.need is Need.PREDICTIONS:
                predicted = self.spans(place, record.get(self._predicted or ""))
                sides.append(self._side(record, self._predicted, predicted))
            yield Draft(text, place, sides, others, number)

    def _side(self, record: Record, key: str | None, spans: list[Written]) -> Side:
        """doccano counts as JavaScript does. The others are written in Python."""
        unit = None
        if "Comments" in record:
            unit = UTF_16
        elif "answer" in record or _is_task(record) or self.request.records.are_pairs:
            unit = CODE_POINTS
        return Side(spans, unit, self._is_ours and key == "entities")

    def _only_key(self, place: str, record: Record) -> str | None:
        self._seen |= _span_keys(record) - {self._predicted}
        if len(self._seen) > 1:
            cause = f"expected one list of spans, got {shown(sorted(self._seen))}"
            raise CorpusError(f"{place}: {cause}; choose it with `tag_column=`")
        return next(iter(self._seen), None)


class LabelStudio(_RecordsOfSpans):
    """The full JSON export: tasks, each with its data, annotations and predictions."""

    def drafts(self) -> Iterator[Draft]:
        options = self.options
        # An export may list its predictions by their ids alone.
        lists = [task.get(_PREDICTED) for task in self.request.records.head]
        has_predictions = any(isinstance(x, list) and x and isinstance(x[0], dict) for x in lists)
        if self.need is Need.PREDICTIONS and not has_predictions:
            raise self.request.error("the tasks have no predictions; give two files")
        key = _PREDICTED if self.need is Need.PREDICTED_TAGS and has_predictions else _GOLD
        for place, number, task in self.places():
            (data,) = _objects(place, "data", [task.get("data")])
            text_key = _text_key(data, options.token_column)
            text = self.text(place, data, text_key)
            self.refuse_upload(place, text)
            sides = [self._chosen(place, task, key, options.tag_column)]
            if self.need is Need.PREDICTIONS and sides != [None]:
                layer = options.predicted_column or options.tag_column
                sides.append(self._chosen(place, task, _PREDICTED, layer))
            others = {"id": task.get("id"), **{x: data[x] for x in data if x != text_key}}
            found = [Side(x, CODE_POINTS) for x in sides if x is not None]
            yield Draft(text, place, found, others, number)

    def _chosen(
        self, place: str, task: Record, key: str, layer: Column | None
    ) -> list[Written] | None:
        done = [x for x in _objects(place, key, task.get(key) or []) if not x.get("was_cancelled")]
        if key == _PREDICTED and len(done) < 2:
            return self._regions(place, done[0], layer) if done else []
        if not self.options.annotator:
            done = [x for x in done if x.get("ground_truth")] or done
        names = [x.get("completed_by", x.get("model_version")) for x in done]
        names = [x.get("email", x.get("id")) if isinstance(x, dict) else x for x in names]
        versions = [self._regions(place, x, layer) for x in done]
        return self.one_of(place, list(zip(names, versions, strict=True)))

    def _regions(self, place: str, annotation: Record, layer: Column | None) -> list[Written]:
        results = _objects(place, "result", annotation.get("result") or [])
        regions = [x for x in results if isinstance(x.get("value"), dict) and "start" in x["value"]]
        labelled = [x for x in regions if "labels" in x["value"]]
        # Choices and notes on a labelled region repeat its offsets.
        ids = {str(region.get("id")) for region in labelled}
        for region in regions:
            if str(region.get("id")) not in ids:
                cause = f"expected spans of the type 'labels', got {shown(region.get('type'))}"
                raise CorpusError(f"{place}: {cause}")
        values = [x["value"] for x in labelled if layer in (None, x.get("from_name"))]
        other = f"spans left out, whose from_name is not {shown(layer)}"
        self.lose(place, other, len(labelled) - len(values))
        return self.spans(place, values)


def are_tasks(first: Record) -> bool:
    return isinstance(first.get("data"), dict) and (_GOLD in first or _PREDICTED in first)


def are_texts(first: Record, chosen: Column | None) -> bool:
    has_text = isinstance(first.get(str(chosen or "text")), str)
    return has_text or isinstance(first.get("data"), str) or bool(_span_keys(first))


def is_prediction(record: Record) -> bool:
    """Whether its entities and tokens are just as `seqlabel annotate` writes them."""
    lists = [record.get("entities"), record.get("tokens")]
    return all(
        isinstance(x, list) and all(isinstance(y, dict) and "confidence" in y for y in x)
        for x in lists
    )


def _has_confidences(record: Record) -> bool:
    lists = [record.get("entities"), record.get("tokens")]
    items = [x[0] for x in lists if isinstance(x, list) and x]
    return "entities" in record and any(isinstance(x, dict) and "confidence" in x for x in items)


def _is_task(record: Record) -> bool:
    return "annotation_id" in record and "annotator" in record


def _text_key(record: Record, chosen: Column | None) -> str:
    if chosen is not None:
        return key_of(record, chosen)
    found = matching(tuple(key for key, x in record.items() if isinstance(x, str)), *_TEXT_KEYS)
    return found[0] if len(found) == 1 and "text" not in record else "text"


def _span(place: str, item: Any) -> Written | None:
    """Two offsets with a type, in a list or under names. Other strings may quote it."""
    if isinstance(item, list | tuple) and len(item) >= 3:
        if len(item) == 3 and not (isinstance(item[0], str) or isinstance(item[1], str)):
            return Written(place, *item)
        strings = [x for x in item if isinstance(x, str)]
        numbers = [x for x in item if not isinstance(x, str)]
        if len(numbers) == 2:
            return Written(place, numbers[0], numbers[1], None, None, strings)
        return Written(place, *item) if len(item) == 3 else None
    if not isinstance(item, dict):
        return None
    keys = tuple(item)
    offsets = [item[key] for x in (_START, _END) for key in matching(keys, x)[:1]]
    if "start" in item and "end" in item:
        offsets = [item["start"], item["end"]]
    elif not offsets:
        offsets = next((item[x] for x in matching(keys, _PAIR) if _is_pair(item[x])), [])
        if type(item.get("offset")) is type(item.get("length")) is int:
            offsets = [item["offset"], item["offset"] + item["length"]]
    if not offsets:
        return None
    key = next(iter(matching(keys, *_TYPE_KEYS)), None)
    strings = [
        x for name, x in item.items() if isinstance(x, str) and name not in (key, "text", "id")
    ]
    start, end, *_ = *offsets, None
    return Written(place, start, end, item.get(key), item.get("text"), strings)


def _is_pair(value: Any) -> bool:
    return isinstance(value, list | tuple) and list(map(type, value)) == [int, int]


def _is_by_type(value: dict[Any, Any]) -> bool:
    """As in ``{"name": {"Mira": [[0, 3]]}}``, or the same with no quotes."""
    lists = [x for y in value.values() for x in (y.values() if isinstance(y, dict) else [y])]
    return all(isinstance(x, list) and all(map(_is_pair, x)) for x in lists)


def _span_keys(record: Record) -> set[str]:
    return {key for key, x in record.items() if _holds_spans(str(key), x)}


def _holds_spans(key: str, value: Any) -> bool:
    if isinstance(value, dict):
        return any(value.values()) and _is_by_type(value)
    if not isinstance(value, list) or not value or _OTHER_KEY.fullmatch(key):
        return False
    if _USUAL_KEY.fullmatch(key):
        return not isinstance(value[0], str)
    span = _span("", value[0])
    return (
        span is not None
        and type(span.start) is int
        and bool(span.strings or isinstance(span.type, str) or isinstance(value[0], dict))
    )


def _objects(place: str, key: str, items: Any) -> list[Record]:
    if not isinstance(items, list) or not all(isinstance(x, dict) for x in items):
        raise CorpusError(f"{place}: expected JSON objects in {key!r}, got {shown(items)}")
    return items
