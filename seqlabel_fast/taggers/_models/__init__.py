"""The networks, behind the interfaces `Scorer` and `Model`."""

from .architectures import MODELS, architecture_of
from .catalogue import load_pretrained, model_class
from .model import MAX_LABELS, Model, Recipe, Scorer, Spec, Transitions
from .network import Network
