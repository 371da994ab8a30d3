summary: BERT with the heads of the 0.x scripts
architecture: bert-v0
definition: bert_v0.Bert
release: 0.8 to 0.10
heads: [features, lm, classify, tag, qa, embed] # the first is the default

# The keys are keywords of the constructors, and `lower` and `strip_accents` the tokenizer's.
config:
  vocab_size: 30522
  units: 768
  hidden_size: 3072
  num_heads: 12
  num_layers: 12
  max_length: 512
  activation: gelu
  layer_norm_eps: 1.0e-12
  token_type_vocab_size: 2
  use_token_type_embed: true
  use_pooler: true
  use_classifier: false
  num_classes: 2
  num_tag_types: 2
  lower: null
  strip_accents: null
  embed_size: null
  scaled: null
  use_residual: null
  attention_cell: null
  output_attention: null
  output_all_encodings: null
  release: v0.10 # that trained it; 0.9 reads the biases of attention in another order
choices:
  activation: [gelu, approx_gelu, relu, tanh, sigmoid, softrelu, softsign]
  scaled: [null, true]
  use_residual: [null, true]
  attention_cell: [null, multi_head]
  output_attention: [null, false]
  output_all_encodings: [null, true, false]
  release: [v0.8, v0.9, v0.10]
  lower: [null, true, false]
  strip_accents: [null, true, false]
training_only: [use_decoder]

checkpoint:
  wrappers: [bert., roberta., bert_model.]
  rename: {^regression\.: classifier., ^decoder\.3\.weight$: word_embed.0.weight}
  renumber: [classifier]
  has: [encoder.transformer_cells.0.proj.weight, word_embed.0.weight]
  has_any: [token_type_embed.*, pooler.*, span_classifier.*, tag_classifier.*]
  reads:
    vocab_size: {size: word_embed.0.weight}
    embed_size: {size: word_embed.0.weight, axis: 1}
    units: {size: encoder.transformer_cells.0.proj.weight}
    hidden_size: {size: encoder.transformer_cells.0.ffn.ffn_1.weight}
    num_layers: {count: encoder.transformer_cells.*.proj.weight}
    max_length: {size: encoder.position_weight}
    token_type_vocab_size: {size: token_type_embed.0.weight}
    use_token_type_embed: {present: token_type_embed.0.weight}
    use_pooler: {present: pooler.weight}
    use_classifier: {present: classifier.weight}
    num_classes: {size: classifier.0.weight}
    num_tag_types: {size: tag_classifier.weight}
  heads:
    classify: [classifier.0.*]
    tag: [tag_classifier.*]
    qa: [span_classifier.*]
    lm: ["decoder.?.*"]
  dense_heads: true
  zoo_sizes: [units, hidden_size, num_layers, max_length]
unsaved:
  extends: shared/gluonnlp0-encoder
  asked: # of the zoo's models, only ERNIE has 513 positions
    activation:
      meaning: The activation of the feed-forward layers. ERNIE has relu, and BERT gelu.
      choices: [relu, gelu]
      when: {max_length: 513}
    layer_norm_eps:
      meaning: The epsilon of the layer norms. ERNIE has the first, and BERT the second.
      choices: [1.0e-05, 1.0e-12]
      when: {max_length: 513}
  elsewhere: {strip_accents: the tokenizer's}
scripts:
  extends: shared/gluonnlp0-encoder
  finetune_classifier.py:
    classifier: {body: bert., layers: "*.[01].weight"} # `classifier`, or 0.8's `regression`
  finetune_squad.py:
    head: qa
    checkpoint: net\.params
    log: finetune_squad.log
    model_flag: bert_model
    inference_flag: only_predict
    from_flags: {lower: {flag: uncased}}
  finetune_bert.py: # of scripts/ner
    head: tag
    checkpoint: (.+)_\d{3,}\.params
    metadata: \1_metadata.pkl
    model_flag: bert_model
    from_flags: {lower: {flag: cased, matches: "False"}}
tasks: {extends: shared/gluonnlp0-encoder}
text:
  pieces: wordpiece
  cleanup: split-punctuation
  single: cls $A sep
  pair: cls $A sep $B:1 sep:1
  null_tag: X
  reorders_vocabulary: true
get_model:
  names: [bert_*]
  keywords: {use_decoder: false, use_classifier: false}
  locked: [num_layers, units, hidden_size, num_heads, max_length, embed_size]

variants:
  bert_12_768_12: {}
  bert_24_1024_16:
    config: {units: 1024, hidden_size: 4096, num_heads: 16, num_layers: 24}
  ernie_12_768_12:
    config: {vocab_size: 17964, max_length: 513, activation: relu, layer_norm_eps: 1.0e-05}
