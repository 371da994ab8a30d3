"""Gluon 2.0 blocks with GluonNLP 1.0's parameter names, arguments and results."""

from .bart import Bart
from .encoders import Albert, Bert, Electra, Roberta
from .gpt2 import Gpt2
from .t5 import T5

FAMILIES = {
    "bart": Bart,
    "bert": Bert,
    "albert": Albert,
    "electra": Electra,
    "roberta": Roberta,
    "gpt2": Gpt2,
    "t5": T5,
}
