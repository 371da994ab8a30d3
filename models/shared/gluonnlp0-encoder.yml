# Not a card: what the encoders of GluonNLP 0.x have in common.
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
