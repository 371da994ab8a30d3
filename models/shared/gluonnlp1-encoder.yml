# Not a card: what the encoders of GluonNLP 1.0 have in common.
unsaved:
  extends: shared/gluonnlp1
  asked:
    num_heads: {meaning: The number of heads in each layer of attention., divides: units, zoo: size}
    activation:
      meaning: The activation of the feed-forward layers. The model's model.yml has it.
      choices: [gelu, gelu(tanh), relu]
    layer_norm_eps: {choices: [1.0e-12, 1.0e-05]}
  only:
    pooler_activation: the zoo's models, on which every script builds
    qa_activation: &squad run_squad.py, which has no flag for it
    qa_layer_norm_eps: *squad
  shown:
    embed_size: another size needs a projection
    num_groups: each group has its own weights
    num_token_types: they need a table
    sentence_head: it has its own weights
  elsewhere:
    output_all_encodings: chooses outputs
    as_saved: chooses inputs and outputs
    start_top_n: chooses how many candidates are output
    end_top_n: chooses how many candidates are output
    pooling: the embed head's, which no script trains
    after_pooling: the embed head's, which no script trains
  matters:
    qa_activation: {head: qa}
    qa_layer_norm_eps: {head: qa}

scripts:
  train_classification.py:
    head: classify
    checkpoint: .+_(?P<task>[^_]+)_\d+\.params
    log: train_*.log
    logs_every_save: true
    model_flag: model_name
    fixed: {max_len: 128}
    classifier: {body: backbone., layers: out_proj.weight}
  run_squad.py:
    head: qa
    checkpoint: .+_squad(?P<version>1\.1|2\.0)_\d+\.params
    log: finetune_squad*.log
    logs_every_save: true
    model_flag: model_name
    from_flags: {version_2: {flag: version, matches: 2\.0}}

# train_classification.py sorts the labels that it finds in the data.
tasks:
  mnli: [contradiction, entailment, neutral]
  rte: [entailment, not_entailment]
  sts: []
  mrpc: &binary ["0", "1"]
  qqp: *binary
  cola: *binary
  sst: *binary
