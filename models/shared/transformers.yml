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
  synonyms: {gelu_new: gelu(tanh), gelu_pytorch_tanh: gelu(tanh), gelu_fast: gelu(tanh)}
  # Any other value changes the computation, so it is refused whichever family states it.
  fixed:
    position_embedding_type: absolute
    is_decoder: false
    add_cross_attention: false
    inner_group_num: 1
    scale_attn_weights: true
    scale_attn_by_inverse_layer_idx: false
    normalize_before: false
    add_final_layer_norm: false
    static_position_embeddings: false
    normalize_embedding: true
    pruned_heads: {}
    quantization_config: null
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
