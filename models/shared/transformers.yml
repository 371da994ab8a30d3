# Not a card: what holds for every Hugging Face model. Each card's `huggingface` section extends it.
huggingface:
  heads:
    ForSequenceClassification: classify
    ForTokenClassification: tag
    ForQuestionAnswering: qa
    ForMaskedLM: lm
    ForPreTraining: lm
    ElectraForPreTraining: discriminate
    LMHeadModel: generate
    ForConditionalGeneration: generate
    Model: features
  # Transformers' activations that the blocks have. Any other is refused.
  synonyms:
    gelu: gelu
    gelu_python: gelu
    gelu_new: gelu(tanh)
    gelu_fast: gelu(tanh)
    gelu_accurate: gelu(tanh)
    gelu_pytorch_tanh: gelu(tanh)
    gelu_python_tanh: gelu(tanh)
    quick_gelu: gelu(sigmoid)
    relu: relu
    tanh: tanh
    sigmoid: sigmoid
    linear: identity
  # Any other value changes the computation, so it is refused whichever family states it.
  fixed:
    position_embedding_type: absolute
    add_cross_attention: false
    tie_encoder_decoder: false
    pruned_heads: {}
    quantization_config: null
  no_effect:
    _?name_or_path|transformers_version|_commit_hash|finetuning_task: describes the file
    .*(dropout|pdrop|layerdrop).*|initializer_(range|factor)|init_std: is for training
    gradient_checkpointing|tf_legacy_loss|loss_type: is for training
    return_dict|output_(attentions|hidden_states|past)|torchscript: shapes what a call returns
    use_cache|chunk_size_feed_forward|xla_device: gives another way to the same numbers
    _?attn_implementation(_autoset|_internal)?: gives another way to the same numbers
    (torch_)?dtype|use_bfloat16: is the precision, which --precision chooses
    _?num_labels|label2id: repeats what the weights and id2label say
    (pad|bos|eos|sep|cls|unk|mask)_token_ids?: repeats the tokenizer's ids
    task_specific_params|prefix: is read by pipelines, and not by the model or its generate
    summary_(type|use_proj|activation|proj_to_labels): is for the multiple-choice head
  weights:
    # The attribute under which a task network keeps its backbone.
    prefix: bert|roberta|albert|electra|distilbert|model|transformer(?!\.layer)
    unsupported:
      final_logits_bias: {heads: [lm, generate], reason: GluonNLP's BART has none}
    poolers: {backbone: pooler, classifier: classifier.dense}
    untrained_copy:
      name: .*decoder\.bias
      copies: .*(predictions|lm_head)(\.decoder)?\.bias
    # Buffers that hold no learned value, and a table that Transformers itself ignores.
    ignore:
      - .*(position_ids|token_type_ids)
      - .*\.attn\.(masked_)?bias
      - .*coder\.version
      - .*EncDecAttention\.relative_attention_bias\.weight
    norms:
      - .*norm.*
      - (.*[._])?ln(_.*)?
      - .*mlm_decoder\.2
    concatenate: ["#q", "#k", "#v"] # GluonNLP has one layer for queries, keys and values
  reads:
    pooler: {present: pooler.weight}
    num_classes: {size: out_proj.bias}
