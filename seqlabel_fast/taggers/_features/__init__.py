"""From tokens to the rows of the models' tables."""

from .encoded import Bags, Encoded, FeatureBatch, packed, random_bytes
from .own import (
    OWN,
    WORD,
    GivenSentence,
    OwnFeatures,
    Token,
    check_known,
    features_of,
    own_vocabulary,
    token_list,
    token_of,
)
from .spelling import forms
from .text import CONTEXT, Sentences, Text, refuse_table, string_list
from .vectors import read_vectors
from .vocabulary import UNKNOWN, Vocabulary
