summary: Thin BERT with bottlenecks
architecture: mobilebert
definition: mobilebert.MobileBert
config_schema: bottleneck-encoder
heads: [features, lm, classify, qa] # the first is the default

# The keys are those of GluonNLP's model.yml.
config:
  vocab_size: 30522
  units: 512
  embed_size: 128
  inner_size: 128
  hidden_size: 512
  num_heads: 4
  num_layers: 24
  num_stacked_ffn: 4
  max_length: 512
  num_token_types: 2
  activation: relu
  normalization: no_norm
  layer_norm_eps: 1.0e-12
tiny: {vocab_size: 32, units: 32, embed_size: 8, inner_size: 16, hidden_size: 16, num_layers: 2}

checkpoint:
  rename: {^embedding_table\.weight$: word_embed.weight}
  has: [encoder.all_layers.0.in_bottleneck_proj.weight]
  reads:
    vocab_size: {size: word_embed.weight}
    embed_size: {size: word_embed.weight, axis: 1}
    units: {size: encoder.all_layers.0.out_bottleneck_proj.weight}
    inner_size: {size: encoder.all_layers.0.in_bottleneck_proj.weight}
    hidden_size: {size: encoder.all_layers.0.stacked_ffn.0.ffn_1.weight}
    num_layers: {count: encoder.all_layers.*.attention_proj.weight}
    num_stacked_ffn: {count: encoder.all_layers.0.stacked_ffn.*.ffn_1.weight}
    max_length: {size: token_pos_embed._embed.weight}
    num_token_types: {size: token_type_embed.weight}
    # The definition works out bottleneck_strategy and trigram_embed from the next three.
    shared_qk: {present: encoder.all_layers.0.shared_qk.weight}
    query_units: {size: encoder.all_layers.0.attn_query.weight, axis: 1}
    embed_projection: {shapes: embed_factorized_proj.weight}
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
  zoo_sizes: [units, inner_size, hidden_size, num_layers]
  config_files: [model*.yml]
unsaved:
  extends: shared/gluonnlp1-encoder
  asked:
    num_heads: {divides: inner_size}
    activation: {choices: [relu, gelu, gelu(tanh)]}
    normalization:
      meaning: The kind of norm. The model's model.yml has it.
      choices: [no_norm, layer_norm, rms_norm]
    bottleneck_strategy:
      meaning: What queries and keys are computed from. The model's model.yml has it.
      choices: [from_bottleneck, from_input]
      when: {shared_qk: false, inner_size: units}
  shown:
    bottleneck_strategy: by the width of the queries' input
    trigram_embed: by the width of the embedding's projection
    classifier_activation: it needs the pooler's weights
  elsewhere: {use_bottleneck: GluonNLP never passes it on to the layers}
scripts: {extends: shared/gluonnlp1-encoder}
tasks: {extends: shared/gluonnlp1-encoder}
text: {pieces: wordpiece, single: cls $A sep, pair: "cls $A sep $B:1 sep:1"}

variants:
  google_uncased_mobilebert: {}
