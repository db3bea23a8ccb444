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
    from_arrow,
    own_vocabulary,
    refuse_table,
    string_list,
    words_and_features,
)
from .text import CONTEXT, UNKNOWN, Rows, Sentences, Spellings, Text, Vocabulary, forms
