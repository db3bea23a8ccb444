"""From tokens to the rows of the models' tables."""

from .encoded import Bags, Encoded, FeatureBatch, packed, random_bytes
from .own import (
    OWN,
    WORD,
    Entries,
    Features,
    GivenSentence,
    OwnFeatures,
    check_known,
    features_of,
    own_vocabulary,
    words_and_features,
)
from .spelling import forms
from .text import CONTEXT, Sentences, Text, refuse_table, string_list
from .vectors import read_vectors
from .vocabulary import UNKNOWN, Vocabulary
