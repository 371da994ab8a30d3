# Not a card: what the encoders of GluonNLP 0.x have in common.
checkpoint:
  prefixed:
    body: bert.
    blocks:
      position_weight: # of BERTEncoder; 0.8's classes have `bert` before their names
        position_weight: encoder.position_weight
        (?:bert)?layernorm0_(gamma|beta): encoder.layer_norm.\1
        transformer(\d+)_[a-z]+attentioncell0_(query|key|value)_(weight|bias):
          encoder.transformer_cells.\1.attention_cell.proj_\2.\3
        transformer(\d+)_proj_(weight|bias): encoder.transformer_cells.\1.proj.\2
        transformer(\d+)_(?:bert)?layernorm0_(gamma|beta): encoder.transformer_cells.\1.layer_norm.\2
        transformer(\d+)_(?:bert)?positionwiseffn0_(ffn_[12])_(weight|bias):
          encoder.transformer_cells.\1.ffn.\2.\3
        transformer(\d+)_(?:bert)?positionwiseffn0_(?:bert)?layernorm0_(gamma|beta):
          encoder.transformer_cells.\1.ffn.layer_norm.\2
      word_embed_embedding0_weight: # of BERTModel
        (word_embed|token_type_embed)_embedding0_weight: \1.0.weight
        pooler_(weight|bias): pooler.\1
        cls_(weight|bias): classifier.\1
        dense0_(weight|bias): decoder.0.\1
        (?:bert)?layernorm0_(gamma|beta): decoder.2.\1
        word_embed_embedding0_bias: decoder.3.bias # the last layer shares the embedding's prefix
    heads:
      .*(?:bertclassifier|bertregression|robertaclassifier)\d+_dense(\d+)_(weight|bias):
        classifier.\1.\2
      .*bertforqa\d+_dense0_(weight|bias): span_classifier.\1
      .*berttagger\d+_dense0_(weight|bias): tag_classifier.\1
      .*bertforicsl\d+_hybridsequential0_dense0_(weight|bias): intent_classifier.0.\1
      .*bertforicsl\d+_hybridsequential1_dense0_(weight|bias): slot_tagger.0.\1
    releases:
      "*_multiheadattentioncell0_*": [v0.8]
      "*_dotproductselfattentioncell0_*": [v0.10, v0.9]

unsaved:
  asked:
    num_heads: {meaning: The number of heads in each layer of attention., divides: units, zoo: size}
    release:
      meaning: >-
        The release of GluonNLP that trained it. 0.9 reads the biases of attention in another
        order than the others do.
      choices: [v0.10, v0.9, v0.8]
  only:
    activation: &zoo the zoo's models, on which every script builds
    layer_norm_eps: *zoo
    scaled: *zoo
    use_residual: *zoo
    attention_cell: *zoo
  elsewhere:
    lower: the tokenizer's
    output_attention: chooses outputs
    output_all_encodings: chooses outputs

scripts:
  finetune_classifier.py:
    head: classify
    checkpoint: model_bert_(?P<task>.+)_\d+\.params
    log: log_*.txt
    logs_every_save: true
    model_flag: bert_model
    inference_flag: only_inference
    from_flags: {lower: {flag: bert_dataset, matches: .*uncased.*}}

tasks:
  mnli: [neutral, entailment, contradiction]
  xnli: [neutral, entailment, contradiction]
  rte: [not_entailment, entailment]
  qnli: [not_entailment, entailment]
  sts-b: []
  mrpc: &binary ["0", "1"]
  qqp: *binary
  cola: *binary
  sst: *binary
  wnli: *binary
  lcqmc: *binary
  chnsenticorp: *binary
