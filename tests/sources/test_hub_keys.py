"""Each key of a Hugging Face model's files is implemented, known to have no effect, or refused."""

import pytest

import convertkit
from convertkit.sources.cards import cards, find_card
from convertkit.sources.huggingface import Folder
from convertkit.sources.huggingface.settings import translate
from convertkit.sources.ledger import Ground, Ledger
from tests.sources.test_huggingface import distilbert, write

SCORER = "DistilBertForSequenceClassification", {"pre_classifier": (8, 8), "classifier": (1, 8)}
SIGMOID, IDENTITY = (f"torch.nn.modules.activation.{x}" for x in ("Sigmoid", "Identity"))
MULTI = "multi_label_classification"


def read(path, head=None, **settings):
    """The folder's checkpoint and ledger. Nothing is traced."""
    folder, ledger = Folder.of(str(path), ""), Ledger()
    ledger.state(settings, Ground("user", "--set"))
    checkpoint = folder.checkpoint(folder.card, head or folder.head, ledger)
    ledger.refuse_unused()
    ledger.close([])
    return checkpoint, {x["setting"]: (x["value"], x["detail"]) for x in ledger.entries()}


def least_config(rules):
    needed = {place.key for place in rules.settings.values() if place and not place.otherwise}
    return {key: "gelu" if "act" in key else 4 for key in needed - rules.defaults.keys()}


@pytest.mark.parametrize("card", [x for x in cards() if x.huggingface], ids=lambda x: x.name)
def test_every_family_refuses_an_unknown_key_and_takes_a_harmless_one(tmp_path, card):
    rules = card.huggingface
    config = least_config(rules)
    harmless = {"attention_dropout": 0.3, "num_beams": 4, "_name_or_path": "x", "unset": None}
    assert translate(config | harmless, rules, tmp_path) == translate(config, rules, tmp_path)
    with pytest.raises(convertkit.BadInput, match=r"(?s)rotary=true is not.*--set rotary=null"):
        translate(config | {"rotary": True}, rules, tmp_path)


@pytest.mark.parametrize(
    ("card", "changes", "cause"),
    [
        ("gpt2", {"is_causal": False}, "is_causal=false"),
        ("bert", {"is_causal": True}, "is_causal=true"),
        ("bart", {"is_causal": False}, "is_causal=false"),
        ("bart", {"normalize_before": True}, "normalize_before=true"),
        ("roberta", {"hidden_act": "silu"}, "hidden_act=silu"),
        ("t5", {"feed_forward_proj": "gated-silu"}, "feed_forward_proj=gated-silu"),
        ("bert", {"auto_map": {"AutoModel": "own.Model"}}, "auto_map="),
    ],
)
def test_a_value_that_changes_the_computation_is_refused_by_name(tmp_path, card, changes, cause):
    rules = find_card(card)[0].huggingface
    with pytest.raises(convertkit.BadInput, match=cause):
        translate(least_config(rules) | changes, rules, tmp_path)


def test_an_alias_overrides_its_key_as_in_transformers(tmp_path):
    rules = find_card("gpt2")[0].huggingface
    config = least_config(rules) | {"num_attention_heads": 2}
    assert translate(config, rules, tmp_path)["num_heads"] == 2


def test_set_overrides_or_drops_a_key_and_the_ledger_says_so(tmp_path):
    distilbert(tmp_path, "DistilBertModel", {}, own_note="x")
    checkpoint, origins = read(tmp_path, own_note=None, n_heads=4)
    assert checkpoint.settings["num_heads"] == 4
    assert origins["n_heads"] == (4, "--set")
    assert origins["dim"] == (8, "config.json")
    assert origins["activation"] == ("gelu", "Transformers' default")
    assert read(tmp_path, own_note=None, num_heads=8)[0].settings["num_heads"] == 8
    with pytest.raises(convertkit.BadInput, match="'dropout', which this model has no use for"):
        read(tmp_path, own_note=None, dropout=0.5)


@pytest.mark.parametrize(
    ("config", "want"),
    [
        ({}, None),
        ({"problem_type": MULTI}, MULTI),
        ({"sentence_transformers": {"activation_fn": SIGMOID, "version": "4.1"}}, MULTI),
        ({"sbert_ce_default_activation_function": SIGMOID}, MULTI),
        ({"sbert_ce_default_activation_function": IDENTITY}, None),
    ],
)
def test_one_logit_gets_the_sigmoid_that_a_file_states(tmp_path, config, want):
    distilbert(tmp_path, *SCORER, **config)
    assert read(tmp_path)[0].text.settings.get("problem") == want


def test_a_cross_encoders_own_file_gives_its_activation(tmp_path):
    distilbert(tmp_path, *SCORER, problem_type="regression")
    write(tmp_path / "config_sentence_transformers.json", {"activation_fn": SIGMOID})
    with pytest.raises(convertkit.Unsettled) as asked:
        read(tmp_path)
    assert asked.value.settings == {"sigmoid": [False, True]}
    assert read(tmp_path, sigmoid=True)[0].text.settings["problem"] == MULTI
    write(tmp_path / "config_sentence_transformers.json", {"activation_fn": "torch.nn.Tanh"})
    with pytest.raises(convertkit.BadInput, match=r"activation_fn=torch\.nn\.Tanh"):
        read(tmp_path)


@pytest.fixture
def sentences(tmp_path):
    distilbert(tmp_path, "DistilBertModel", {})
    modules = {"": "Transformer", "1_Pooling": "Pooling"}
    listed = [{"path": x, "type": f"sentence_transformers.models.{y}"} for x, y in modules.items()]
    write(tmp_path / "modules.json", listed)
    write(tmp_path / "1_Pooling/config.json", {"pooling_mode_cls_token": True})
    return tmp_path


@pytest.mark.parametrize(
    ("own", "tokenizers", "want"), [(9, 7, 9), (None, 7, 7), (None, 10**30, 16), (None, None, 16)]
)
def test_sentence_transformers_cuts_at_its_limit_or_the_tokenizers(
    sentences, own, tokenizers, want
):
    write(sentences / "sentence_distilbert_config.json", {"max_seq_length": own})
    write(sentences / "tokenizer_config.json", {"model_max_length": tokenizers})
    checkpoint, _ = read(sentences)
    assert (checkpoint.text.settings["max_len"], checkpoint.settings["pooling"]) == (want, ["cls"])


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("sentence_bert_config.json", {"tokenizer_args": {"do_lower_case": 0}}, "tokenizer_args"),
        ("sentence_bert_config.json", {"document_length": 8}, "document_length"),
        ("1_Pooling/config.json", {"pooling_mode": "median"}, "pooling_mode=median"),
        ("config_sentence_transformers.json", {"truncate_dim": 4}, "truncate_dim"),
        (
            "config_sentence_transformers.json",
            {"prompts": {"query": "q: "}, "default_prompt_name": "query"},
            "default_prompt_name",
        ),
        ("modules.json", [{"path": "", "type": "own.Transformer"}], "own.Transformer"),
        ("adapter_config.json", {}, "adapters are not implemented"),
    ],
)
def test_what_sentence_transformers_would_do_besides_is_refused(sentences, file, content, cause):
    write(sentences / file, content)
    with pytest.raises(convertkit.BadInput, match=cause):
        read(sentences)
