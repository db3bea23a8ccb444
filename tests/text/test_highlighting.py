import re
from html.parser import HTMLParser
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqlabel_fast.scoring import highlighted


def entity(start, end, type, **others):
    return SimpleNamespace(start=start, end=end, type=type, **others)


class Page(HTMLParser):
    """`paragraphs` has the text of each, and `types` those that lie over each character."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.paragraphs, self.types, self.open = set(), [], [], None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "p":
            self.paragraphs.append("")
            self.open = []
        elif self.open is not None:
            self.open.append(dict(attributes)["data-type"])

    def handle_endtag(self, tag):
        self.open = self.open[:-1] if self.open else None

    def handle_data(self, data):
        if self.open is not None:
            self.paragraphs[-1] += data
            self.types += [sorted(self.open)] * len(data)


TEXT = "<script>a</script> &amp;"
EDGES = st.lists(st.integers(0, len(TEXT)), min_size=2, max_size=2, unique=True).map(sorted)


@given(spans=st.lists(st.tuples(EDGES, st.sampled_from(["X", '"><img>'])), max_size=5))
def test_text_and_types_stay_text_however_the_entities_overlap(spans):
    entities = [entity(*edges, name) for edges, name in spans]
    page = Page(highlighted(TEXT, entities))
    assert page.paragraphs == [TEXT]
    assert page.tags <= {"style", "p", "mark"}
    assert page.types == [
        sorted(x.type for x in entities if x.start <= at < x.end) for at in range(len(TEXT))
    ]


def test_a_doubtful_entity_is_dashed_and_any_text_can_be_encoded():
    html = highlighted("\ud83d\x1b", [entity(0, 1, "X", confidence=0.25), entity(1, 2, "Y")])
    assert re.findall(r'title="(.*?)".*?(class="doubtful")?>', html.encode().decode()) == [
        ("X 25.0%", 'class="doubtful"'),
        ("Y", ""),
    ]


def test_an_entity_outside_its_text_is_refused():
    with pytest.raises(ValueError, match=r"within 2 characters, got \(1, 3\)"):
        highlighted("ab", [entity(1, 3, "X")])


def ciede2000(first, second):
    """The colour difference of ISO/CIE 11664-6, between arrays of L, a and b."""

    def saturation(chroma):
        return np.sqrt(chroma**7 / (chroma**7 + 25**7))

    stretch = 1.5 - saturation((np.hypot(*first[1:]) + np.hypot(*second[1:])) / 2) / 2
    one, other = (stretch * a + 1j * b for _, a, b in (first, second))
    turn = np.angle(other * one.conj())
    hue = np.degrees(np.angle(one) + turn / 2) % 360
    chroma, grey = (abs(one) + abs(other)) / 2, ((first[0] + second[0]) / 2 - 50) ** 2
    waves = [(-0.17, 1, -30), (0.24, 2, 0), (0.32, 3, 6), (-0.2, 4, -63)]
    weight = 1 + sum(size * np.cos(np.radians(n * hue + phase)) for size, n, phase in waves)
    light = (second[0] - first[0]) / (1 + 0.015 * grey / np.sqrt(20 + grey))
    radial = (abs(other) - abs(one)) / (1 + 0.045 * chroma)
    around = 2 * np.sqrt(abs(one * other)) * np.sin(turn / 2) / (1 + 0.015 * chroma * weight)
    blue = -2 * saturation(chroma) * np.sin(np.radians(60 * np.exp(-(((hue - 275) / 25) ** 2))))
    return np.sqrt(light**2 + radial**2 + around**2 + blue * radial * around)


def test_18_types_have_colours_that_differ_and_readable_text():
    names = [f"T{number}" for number in range(18)]
    html = "".join(highlighted("a", [entity(0, 1, name)], types=names) for name in names)
    codes = re.findall(r"background:#(\w{6});color:#000", html)
    rgb = np.array([[*bytes.fromhex(code)] for code in codes]).T / 255
    linear = np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    to_xyz = np.array([[4124, 3576, 1805], [2126, 7152, 722], [193, 1192, 9505]])
    xyz = to_xyz @ linear / to_xyz.sum(1, keepdims=True)
    x, y, z = np.cbrt(xyz)
    lab = np.array([116 * y - 16, 500 * (x - y), 200 * (y - z)])
    assert ciede2000(lab[:, :, None], lab[:, None])[np.triu_indices(18, 1)].min() > 15
    assert ((xyz[1] + 0.05) / 0.05).min() > 7  # WCAG's contrast with black
