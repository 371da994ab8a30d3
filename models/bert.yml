summary: Bidirectional encoder
architecture: bert
definition: encoders.Bert
config_schema: encoder
heads: [features, lm, classify, qa, tag, embed] # the first is the default

# The keys are those of GluonNLP's model.yml.
config:
  vocab_size: 30522
  units: 768
  hidden_size: 3072
  num_heads: 12
  num_layers: 12
  max_length: 512
  activation: gelu
  layer_norm_eps: 1.0e-12
  num_token_types: 2

checkpoint:
  rename: {^mlm_decoder\.3\.weight$: word_embed.weight}
  has: [encoder.all_layers.0.attn_qkv.weight, token_pos_embed._embed.*]
  reads:
    vocab_size: {size: word_embed.weight}
    units: {size: encoder.all_layers.0.attention_proj.weight}
    hidden_size: {size: encoder.all_layers.0.ffn.ffn_1.weight}
    num_layers: {count: encoder.all_layers.*.attention_proj.weight}
    max_length: {size: token_pos_embed._embed.weight}
    num_token_types: {size: token_type_embed.weight}
    pooler: {present: pooler.weight}
    num_classes: {size: out_proj.weight}
    qa_units: {size: end_scores.0.weight}
    sentence_head: {present: nsp_classifier.weight}
  heads:
    lm: [mlm_decoder.*]
    classify: [out_proj.*]
    qa: [qa_outputs.*, start_scores.*]
  as_source: {as_saved: true}
  dense_heads: true
  zoo_sizes: [units, hidden_size, num_layers]
  config_files: [model*.yml]
unsaved: {extends: shared/gluonnlp1-encoder}
scripts: {extends: shared/gluonnlp1-encoder}
tasks: {extends: shared/gluonnlp1-encoder}
text: {pieces: wordpiece, single: cls $A sep, pair: "cls $A sep $B:1 sep:1", mask_token: "[MASK]"}

huggingface:
  extends: shared/encoder
  model_type: bert
  settings:
    units: hidden_size
    hidden_size: intermediate_size
    num_heads: num_attention_heads
    num_layers: num_hidden_layers
    max_length: max_position_embeddings
    activation: hidden_act
    layer_norm_eps: layer_norm_eps
    embed_size: embedding_size
    num_groups: num_hidden_groups
    num_token_types: type_vocab_size
    vocab_size: vocab_size
  defaults: {layer_norm_eps: 1.0e-12, embedding_size: null, num_hidden_groups: null}
  no_effect:
    directionality|pooler_(fc_size|num_attention_heads|num_fc_layers|size_per_head|type):
      is left over from Google's code, and Transformers never reads it
  weights:
    layers:
      theirs: encoder\.layer\.(\d+)
      ours: encoder.all_layers.\1
      names: # the alternatives are ALBERT's spellings
        attention\.(self\.)?query: attn_qkv#q
        attention\.(self\.)?key: attn_qkv#k
        attention\.(self\.)?value: attn_qkv#v
        attention\.(output\.)?dense: attention_proj
        attention\.(output\.)?LayerNorm: layer_norm
        intermediate\.dense|ffn: ffn.ffn_1
        output\.dense|ffn_output: ffn.ffn_2
        output\.LayerNorm|full_layer_layer_norm: ffn.layer_norm

# GluonNLP's zoo names, each with its changes to `config` and its Hugging Face weights.
# The first is the one that the short name means.
variants:
  google_en_uncased_bert_base:
    weights: google-bert/bert-base-uncased
  google_en_uncased_bert_large:
    weights: google-bert/bert-large-uncased
    config: {units: 1024, hidden_size: 4096, num_heads: 16, num_layers: 24}
  google_en_uncased_bert_wwm_large:
    weights: google-bert/bert-large-uncased-whole-word-masking
    config: {units: 1024, hidden_size: 4096, num_heads: 16, num_layers: 24}
  google_en_cased_bert_base:
    weights: google-bert/bert-base-cased
    config: {vocab_size: 28996}
  google_en_cased_bert_large:
    weights: google-bert/bert-large-cased
    config: {vocab_size: 28996, units: 1024, hidden_size: 4096, num_heads: 16, num_layers: 24}
  google_en_cased_bert_wwm_large:
    weights: google-bert/bert-large-cased-whole-word-masking
    config: {vocab_size: 28996, units: 1024, hidden_size: 4096, num_heads: 16, num_layers: 24}
  google_zh_bert_base:
    weights: google-bert/bert-base-chinese
    config: {vocab_size: 21128}
  google_multi_cased_bert_base:
    weights: google-bert/bert-base-multilingual-cased
    config: {vocab_size: 119547}
  gluon_en_cased_bert_base_v1:
    config: {vocab_size: 28996}
