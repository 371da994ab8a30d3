"""A tiny model folder with seeded weights, as Sockeye 2.3 writes one."""

import json

import numpy as np

from convertkit.graph.params import write_arrays

SPECIAL = ["<pad>", "<unk>", "<s>", "</s>"]
CONFIG = """\
!ModelConfig
config_data: !DataConfig
  data_statistics: !DataStatistics
    buckets:
    - !!python/tuple [7, 6]
    length_ratio_mean: 1.1
    length_ratio_std: 0.2
  max_seq_len_source: 7
  max_seq_len_target: 6
  num_source_factors: 1
  num_target_factors: 1
config_decoder: !TransformerConfig
  act_type: swish1
  attention_heads: 2
  decoder_type: transformer
  depth_key_value: 6
  dropout_act: 0.1
  dropout_attention: 0.1
  dropout_prepost: 0.1
  feed_forward_num_hidden: 12
  max_seq_len_source: 7
  max_seq_len_target: 6
  model_size: 8
  num_layers: 2
  positional_embedding_type: learned
  postprocess_sequence: dr
  preprocess_sequence: n
  use_glu: false
  use_lhuc: false
config_embed_source: !EmbeddingConfig
  {dropout: 0.0, factor_configs: null, num_embed: 6, num_factors: 1, vocab_size: 12}
config_embed_target: !EmbeddingConfig
  {dropout: 0.0, factor_configs: null, num_embed: 8, num_factors: 1, vocab_size: 10}
config_encoder: !TransformerConfig
  act_type: gelu
  attention_heads: 3
  dropout_act: 0.1
  dropout_attention: 0.1
  dropout_prepost: 0.1
  feed_forward_num_hidden: 12
  max_seq_len_source: 7
  max_seq_len_target: 6
  model_size: 6
  num_layers: 1
  positional_embedding_type: learned
  postprocess_sequence: drn
  preprocess_sequence: ''
  use_glu: true
  use_lhuc: true
config_length_task: null
dtype: float32
vocab_source_size: 12
vocab_target_size: 10
weight_tying_type: trg_softmax
"""


def _norms(units, *names):
    return {f"{name}.layer_norm.{x}": (units,) for name in names for x in ("gamma", "beta")}


def _dense(name, inputs, outputs):
    return {f"{name}.weight": (outputs, inputs), f"{name}.bias": (outputs,)}


def _shapes():
    encoder = {
        "self_attention.ff_in.weight": (18, 6),
        "self_attention.ff_out.weight": (6, 6),
        "lhuc.weight": (6,),
        **_norms(6, "post_self_attention", "post_ff"),
        **_dense("ff.ff1", 6, 12),
        **_dense("ff.linear", 6, 12),
        **_dense("ff.ff2", 12, 6),
    }
    decoder = {
        "autoregr_layer.ff_in.weight": (24, 8),
        "autoregr_layer.ff_out.weight": (8, 8),
        "enc_attention.ff_q.weight": (8, 8),
        "enc_attention.ff_kv.weight": (16, 6),
        "enc_attention.ff_out.weight": (8, 8),
        **_norms(8, "pre_autoregr_layer", "pre_enc_attention", "pre_ff"),
        **_dense("ff.ff1", 8, 12),
        **_dense("ff.ff2", 12, 8),
    }
    return {
        "embedding_source.embed_weight": (12, 6),
        "encoder.pos_embedding.weight": (7, 6),
        "decoder.pos_embedding.weight": (6, 8),
        **{f"encoder.layers.0.{name}": x for name, x in encoder.items()},
        **{f"decoder.layers.{n}.{name}": x for n in range(2) for name, x in decoder.items()},
        **_norms(8, "decoder.final_process"),
        **_dense("output_layer", 8, 10),
    }


def weights():
    """Random parameters that float16 holds exactly."""
    random, arrays = np.random.RandomState(2), {}
    for name, shape in _shapes().items():
        scale = 1.5 if "pos_embedding" in name else 0.2 if len(shape) == 1 else 0.5
        values = random.standard_normal(shape) * scale + name.endswith("gamma")
        arrays[name] = values.astype(np.float16)
    return arrays


def write_folder(folder):
    folder.mkdir()
    (folder / "version").write_text("2.3.24")
    (folder / "config").write_text(CONFIG)
    write_arrays(folder / "params.00001", weights().items())
    (folder / "params.best").symlink_to("params.00001")
    for side, words in (("src", "a b c d é f g h"), ("trg", "U V W X Y Z@@")):
        ids = {token: n for n, token in enumerate(SPECIAL + words.split())}
        (folder / f"vocab.{side}.0.json").write_text(json.dumps(ids))
    return folder
