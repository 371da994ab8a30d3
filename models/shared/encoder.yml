# Not a card: the embeddings and heads of BERT and its relatives, as Hugging Face names them.
huggingface:
  extends: shared/transformers
  tokenizer_class: BertTokenizer
  fixed:
    {tie_word_embeddings: true, is_decoder: false, is_causal: false, is_encoder_decoder: false}
  weights:
    names:
      embeddings\.word_embeddings: word_embed
      embeddings\.token_type_embeddings: token_type_embed
      embeddings\.position_embeddings: token_pos_embed._embed
      embeddings\.LayerNorm: embed_layer_norm
      encoder\.embedding_hidden_mapping_in|embeddings_project: embed_factorized_proj
      pooler(\.dense)?|classifier\.dense: pooler
      classifier(\.out_proj)?: out_proj
      (cls\.predictions\.transform|predictions|lm_head)\.dense: mlm_decoder.0
      (cls\.predictions\.transform|predictions)\.LayerNorm|lm_head\.layer_norm: mlm_decoder.2
      ((cls\.)?predictions|lm_head)(\.decoder)?: mlm_decoder.3
      cls\.seq_relationship|sop_classifier\.classifier: nsp_classifier
      discriminator_predictions\.dense: rtd_encoder.0
      discriminator_predictions\.dense_prediction: rtd_encoder.2
