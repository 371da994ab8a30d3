"""Run by gluonnlp 0.10's own Python: saves checkpoints, with inputs and the results on them."""

import json
import sys
from pathlib import Path

import gluonnlp as nlp
import mxnet as mx
import numpy as np
from mxnet.gluon import nn

random = np.random.default_rng(0)
VOCAB, UNITS = 40, 16
IDS, TYPES = random.integers(0, VOCAB, (3, 9)), random.integers(0, 2, (3, 9))
LENGTHS, MASKED = np.array([9, 6, 4]), random.integers(0, 4, (3, 2))


def flat(value):
    return (
        [x for item in value for x in flat(item)] if isinstance(value, (list, tuple)) else [value]
    )


def as_mxnet(value):
    return [as_mxnet(x) for x in value] if isinstance(value, list) else mx.nd.array(value)


def save(name, net, inputs, settings, dtype="float32", deduplicate=False):
    net.initialize()
    net(*as_mxnet(inputs))
    for parameter in net.collect_params().values():
        values = random.normal(parameter.name.endswith("gamma"), 0.4, parameter.shape)
        parameter.set_data(mx.nd.array(values.astype(dtype)))
    folder = Path(sys.argv[1], name)
    folder.mkdir()
    np.savez(folder / "inputs.npz", *flat(inputs))
    np.savez(folder / "outputs.npz", *(x.asnumpy() for x in flat(net(*as_mxnet(inputs)))))
    (folder / "settings.yml").write_text(json.dumps(settings))
    net.cast(dtype)
    net.save_parameters(str(folder / "model.params"), deduplicate=deduplicate)


def encoder(**options):
    sizes = {"units": UNITS, "hidden_size": 24, "num_heads": 4, "max_length": 12}
    return nlp.model.BERTEncoder(num_layers=2, **sizes, **options)


def bert(options=None, **parts):
    return nlp.model.BERTModel(encoder(**(options or {})), VOCAB, 2, UNITS, UNITS, **parts)


def roberta(**parts):
    return nlp.model.RoBERTaModel(encoder(layer_norm_eps=1e-5), VOCAB, UNITS, UNITS, **parts)


class Spans(mx.gluon.Block):
    """Has the names of the SQuAD script's network, on a BERT that still has its pooler."""

    def __init__(self):
        super().__init__()
        self.bert = bert(use_decoder=False, use_classifier=False, use_token_type_embed=False)
        self.span_classifier = nn.Dense(2, flatten=False)

    def forward(self, *inputs):
        return self.span_classifier(self.bert(*inputs)[0])


class TwoChannels(mx.gluon.Block):
    """Has the names of the text CNN script's network."""

    def __init__(self):
        super().__init__()
        self.embedding, self.embedding_extend = nn.Embedding(VOCAB, 5), nn.Embedding(VOCAB, 5)
        self.encoder = nlp.model.ConvolutionalEncoder(10, (3, 6), (2, 4), "relu", num_highway=None)
        self.output = nn.HybridSequential()
        self.output.add(nn.Dropout(0.5), nn.Dense(3))

    def forward(self, data):
        both = mx.nd.concat(self.embedding(data), self.embedding_extend(data), dim=2)
        return self.output(self.encoder(both))


def elmo(name, kind, states, layers, highways, settings, proj_size=None):
    options = {"conv_layer_activation": "relu", "cell_clip": None, "proj_clip": None, **settings}
    net = nlp.model.ELMoBiLM(
        kind,
        output_size=6,
        filters=[[1, 3], [3, 4]],
        char_embed_size=4,
        char_vocab_size=VOCAB,
        num_highway=highways,
        max_chars_per_token=7,
        input_size=6,
        hidden_size=8,
        proj_size=proj_size,
        num_layers=layers,
        **options,
    )
    begin = [[[random.normal(size=(3, n)) for n in states] for _ in range(layers)] for _ in "fb"]
    mask = (np.arange(9) < LENGTHS[:, None]).astype("float32")
    characters = random.integers(0, VOCAB, (3, 9, 7))
    save(name, net, [characters, begin, mask], {"max_chars_per_token": 7, **settings})


heads = {"num_heads": 4}
like_ernie = {"activation": "relu", "layer_norm_eps": 0.001, "output_all_encodings": True}
save("pretraining", bert(like_ernie), [IDS, TYPES, LENGTHS, MASKED], {**heads, **like_ernie})
regression = nlp.model.BERTClassifier(bert(use_decoder=False, use_classifier=False), 1, dropout=0)
save("regression-float16", regression, [IDS, TYPES, LENGTHS], heads, dtype="float16")
save("squad", Spans(), [IDS, TYPES, LENGTHS], heads)
save("roberta-lm", roberta(), [IDS, LENGTHS, MASKED], heads, deduplicate=True)
classifier = nlp.model.RoBERTaClassifier(roberta(use_decoder=False), 3, dropout=0)
save("roberta-classifier", classifier, [IDS, LENGTHS], heads)
distilled = nlp.model.DistilBERTModel(encoder(), VOCAB, UNITS, UNITS)
save("distilbert", distilled, [IDS, LENGTHS], heads)
save("text-cnn", TwoChannels(), [IDS.T], {})
elmo("elmo", "lstmpc", (6, 8), 2, 2, {"cell_clip": 0.5, "proj_clip": None}, proj_size=6)
elmo("elmo-gru", "gru", (8,), 3, 0, {"conv_layer_activation": "tanh"})
