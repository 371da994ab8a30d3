summary: BERT without token types
architecture: roberta
definition: encoders.Roberta
config_schema: encoder
heads: [features, lm, classify, qa, tag, embed] # the first is the default

# The keys are those of GluonNLP's model.yml.
config:
  vocab_size: 50265
  units: 768
  hidden_size: 3072
  num_heads: 12
  num_layers: 12
  max_length: 512
  activation: gelu
  layer_norm_eps: 1.0e-05

checkpoint:
  rename: {^mlm_decoder\.3\.weight$: word_embed.weight}
  has: [encoder.all_layers.0.attn_qkv.weight, pos_embed._embed.*]
  reads:
    vocab_size: {size: word_embed.weight}
    units: {size: encoder.all_layers.0.attention_proj.weight}
    hidden_size: {size: encoder.all_layers.0.ffn.ffn_1.weight}
    num_layers: {count: encoder.all_layers.*.attention_proj.weight}
    max_length: {size: pos_embed._embed.weight}
    pooler: {present: pooler.weight}
    num_classes: {size: out_proj.weight}
    qa_units: {size: end_scores.0.weight}
  heads:
    lm: [mlm_decoder.*]
    classify: [out_proj.*]
    qa: [qa_outputs.*, start_scores.*]
  as_source: {as_saved: true}
  dense_heads: true
  zoo_sizes: [units, hidden_size, num_layers]
  config_files: [model*.yml]
unsaved:
  extends: shared/gluonnlp1-encoder
  asked:
    layer_norm_eps: {choices: [1.0e-05, 1.0e-12]}
scripts: {extends: shared/gluonnlp1-encoder}
tasks: {extends: shared/gluonnlp1-encoder}
text: {pieces: bytes, single: bos $A eos, pair: bos $A eos $B eos, mask_token: <mask>}

huggingface:
  extends: bert
  model_type: roberta
  tokenizer_class: RobertaTokenizer
  settings:
    max_length: {key: max_position_embeddings, after: pad_token_id} # positions start after that id
    num_token_types: null
  defaults: {pad_token_id: 1}
  constants: {lm_activation: gelu} # whatever hidden_act is
  no_effect: {type_vocab_size: is the size of a table of which only the first row is used}
  weights:
    names:
      embeddings\.position_embeddings: pos_embed._embed
      embeddings\.LayerNorm: embed_ln
    # Transformers adds the embedding of token type 0 at every position.
    add_first_row: {of: token_type_embed.weight, to: pos_embed._embed.weight, last_rows: max_length}

# GluonNLP's zoo names, each with its changes to `config` and its Hugging Face weights.
# The first is the one that the short name means.
variants:
  fairseq_roberta_base:
    weights: FacebookAI/roberta-base
  fairseq_roberta_large:
    weights: FacebookAI/roberta-large
    config: {units: 1024, hidden_size: 4096, num_heads: 16, num_layers: 24}
