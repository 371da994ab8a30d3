"""Run by gluonnlp 0.10's interpreter: saves small checkpoints, each with the package's results."""

import json
import sys
from pathlib import Path

import gluonnlp as nlp
import mxnet as mx
import numpy as np
from gluonnlp.model.transformer import get_transformer_encoder_decoder
from gluonnlp.model.translation import NMTModel

RANDOM = np.random.default_rng(0)
SOURCES = [[7, 12, 5, 9, 14, 6, 3], [8, 3], [11, 4, 10, 3]]
SEARCHES = [(1, 0.6, 5, 9), (4, 0.6, 5, 16), (3, 2.0, 0, 16), (5, 0.0, 5, 3)]
BOS, EOS = 2, 3


def flat(nested):
    return [y for x in nested for y in flat(x)] if isinstance(nested, (list, tuple)) else [nested]


def randomize(model, *inputs):
    model.initialize()
    model(*inputs)
    for name, parameter in model.collect_params().items():
        if not name.endswith("const"):
            scale = 0.2 if len(parameter.shape) == 1 else 1.5 * parameter.shape[1] ** -0.5
            values = RANDOM.normal(name.endswith("gamma"), scale, parameter.shape)
            parameter.set_data(mx.nd.array(values))


def record(folder, settings, inputs, outputs, generated):
    (folder / "settings.yml").write_text(json.dumps(settings))
    (folder / "generated.json").write_text(json.dumps(generated))
    np.savez(folder / "inputs.npz", *inputs)
    np.savez(folder / "outputs.npz", *(x.asnumpy() for x in flat(outputs)))


def translations(model, beams, alpha, k, steps):
    def step(tokens, states):
        logits, states, _ = model.decode_step(tokens, states)
        return logits.log_softmax(), states

    scorer = nlp.model.BeamSearchScorer(alpha=alpha, K=k)
    search = nlp.model.BeamSearchSampler(beams, step, EOS, scorer, steps)
    for source in SOURCES:
        length = mx.nd.array([len(source)])
        encoded, _ = model.encode(mx.nd.array([source]), valid_length=length)
        states = model.decoder.init_state_from_encoder(encoded, length)
        samples, _, sizes = (x[0].asnumpy() for x in search(mx.nd.array([BOS]), states))
        found = [samples[n, : sizes[n]].tolist() for n in range(beams)]
        yield found if beams > 1 else found[0]


def transformer(folder, averaged, **settings):
    """The averaged one shares all its embeddings, and some of its searches outrun its positions."""
    sizes = {"units": 12, "hidden_size": 20, "max_src_length": 14, "max_tgt_length": 12}
    stacks = get_transformer_encoder_decoder(num_layers=1 + averaged, **sizes, **settings)
    words = {"embed_size": 12, "share_embed": averaged, "tie_weights": averaged}
    model = NMTModel(
        range(15), range(15 if averaged else 19), *stacks, **words, prefix="transformer_"
    )
    inputs = [*(RANDOM.integers(0, 15, (3, n)) for n in (9, 7)), [9, 2, 5], [4, 7, 1]]
    randomize(model, *map(mx.nd.array, inputs))
    model.tgt_proj.bias.data()[EOS] += 1
    if averaged:
        weights = {name: x.data() for name, x in model.collect_params().items()}
        mx.nd.save(str(folder / "model.params"), weights)
    else:
        model.save_parameters(str(folder / "model.params"))
    generated = [
        [
            SOURCES,
            {"num_beams": n, "num_return_sequences": n, "lp_alpha": a, "lp_k": k, "max_length": m},
            list(translations(model, n, a, k, m)),
        ]
        for n, a, k, m in SEARCHES * averaged
    ]
    record(folder, settings, inputs, model(*map(mx.nd.array, inputs))[0], generated)


def continued(model, prompt):
    tokens = list(prompt)
    for _ in range(7):
        logits = model(mx.nd.array(tokens).reshape(-1, 1), model.begin_state(batch_size=1))[0]
        tokens.append(int(logits[-1, 0].asnumpy().argmax()))
    return tokens


def language_model(folder, model, names="structural", **settings):
    tokens = RANDOM.integers(0, 23, (6, 3))
    states = model.begin_state(batch_size=3, func=mx.nd.random.normal)
    randomize(model, mx.nd.array(tokens), states)
    path = str(folder / "model.params")
    model.save_parameters(path)
    if names == "averaged":  # as the script saves them with --ntasgd
        weights = model.collect_params().items()
        mx.nd.save(path, {name[len(model.prefix) :]: x.data() for name, x in weights})
    elif names == "fused":  # as the layers' attributes are named
        weights = mx.nd.load(path).items()
        fused = {
            k.replace("_unfused.0.", "l0_").replace("_unfused.1.", "l1_"): x for k, x in weights
        }
        mx.nd.save(path, fused)
    prompts = [*SOURCES, [5]]
    generated = [[prompts, {"max_new_tokens": 7}, [continued(model, x) for x in prompts]]]
    inputs = [tokens, *(x.asnumpy() for x in flat(states))]
    record(folder, settings, inputs, model(mx.nd.array(tokens), states)[:2], generated)


def main(top):
    def folder(name):
        (top / name).mkdir()
        return top / name

    mx.random.seed(0)
    awd, standard = nlp.model.train.AWDRNN, nlp.model.train.StandardRNN
    transformer(folder("transformer-averaged"), True, num_heads=3, scaled=True, dropout=0.1)
    transformer(folder("transformer-plain"), False, num_heads=2, scaled=False, use_residual=False)
    language_model(folder("awd-gru"), awd("gru", 23, 6, 10, 2, False, drop_i=0), "fused")
    language_model(folder("awd-averaged"), awd("lstm", 23, 6, 10, 2, True), "averaged")
    language_model(folder("relu"), standard("rnn_relu", 23, 6, 10, 2, 0), "fused", mode="rnn_relu")
    language_model(folder("tanh"), standard("rnn_tanh", 23, 6, 9, 3), "averaged", mode="rnn_tanh")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
