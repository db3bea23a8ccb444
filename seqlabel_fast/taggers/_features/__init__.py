"""From tokens to the rows of the models' tables."""

from .own import (
    OWN,
    WORD,
    Entries,
    Features,
    GivenSentence,
    OwnFeatures,
    check_known,
    features_of,
    items_of,
    keyed,
    own_vocabulary,
    string_list,
    words_and_features,
)
from .text import CONTEXT, UNKNOWN, Rows, Sentences, Spellings, Text, Vocabulary, forms
