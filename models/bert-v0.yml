summary: BERT with the heads of the 0.x scripts
architecture: bert-v0
definition: bert_v0.Bert
release: 0.8 to 0.10
heads: [features, lm, classify, tag, qa, embed, intent-slots] # the first is the default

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
  num_intents: null
  num_slots: null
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
nullable: {num_intents: int, num_slots: int}
training_only: [use_decoder]

checkpoint:
  extends: shared/gluonnlp0-encoder
  wrappers: [bert., roberta., bert_model.]
  rename: {^regression\.: classifier., ^decoder\.3\.weight$: word_embed.0.weight}
  renumber: [classifier, intent_classifier, slot_tagger]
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
    num_intents: {size: intent_classifier.0.weight}
    num_slots: {size: slot_tagger.0.weight}
  joint_heads:
    intent-slots: [intent_classifier.0.weight, slot_tagger.0.weight]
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
text_by_head:
  intent-slots: # finetune_icsl.py adds neither [CLS] nor [SEP]
    {pieces: wordpiece, cleanup: split-punctuation, single: $A, reorders_vocabulary: true}
get_model:
  names: [bert_*]
  keywords: {use_decoder: false, use_classifier: false}
  locked: [num_layers, units, hidden_size, num_heads, max_length, embed_size]

# `key_biases` are from the same pretrained weights on Hugging Face.
variants:
  bert_12_768_12:
    key_biases:
      book_corpus_wiki_en_uncased:
        v0.9: [0.3381836, -0.5320680, 0.2697479, 0.1549011, 0.2610891, -0.0660781, -0.1076798, 0.0679821]
        v0.10: [-0.0007798, -0.0006581, -0.0001052, 0.0011914, -0.0018009, -0.0027502, -0.0007823, 0.0025860]
      book_corpus_wiki_en_cased:
        v0.9: [0.1293546, 0.0046607, 0.1462386, 0.0507071, 0.0586260, -0.1780261, -0.1249583, 0.0204321]
        v0.10: [-0.0009056, 0.0029904, -0.0008003, 0.0014486, 0.0008900, -0.0005427, 0.0066499, -0.0006330]
      wiki_multilingual_uncased:
        v0.9: [0.0308923, -0.2860820, -0.4311252, 0.1345326, 0.1926944, 0.1680070, 0.0468458, -0.0620385]
        v0.10: [0.0085364, -0.0059302, -0.0135554, 0.0139493, -0.0131092, -0.0035103, -0.0026215, 0.0046052]
      wiki_multilingual_cased:
        v0.9: [-0.0631550, -0.2730310, 0.3231747, -0.2878823, 0.1374870, 0.0977647, -0.2444082, -0.2942834]
        v0.10: [0.0074714, 0.0070588, 0.0014648, -0.0102369, 0.0004689, -0.0100726, 0.0052119, 0.0095328]
      wiki_cn_cased:
        v0.9: [-0.3274436, 0.4771140, -0.1629789, -0.0202493, -0.3212074, 0.2165160, -0.4154110, 0.0745659]
        v0.10: [0.0028088, 0.0039814, -0.0059535, 0.0014545, 0.0040768, -0.0018266, -0.0018940, -0.0020064]
  bert_24_1024_16:
    config: {units: 1024, hidden_size: 4096, num_heads: 16, num_layers: 24}
    key_biases:
      book_corpus_wiki_en_uncased:
        v0.9: [-0.1366297, 0.0082269, 0.0401166, 0.0322540, -0.0162192, 0.0102639, -0.0783552, 0.0354678]
        v0.10: [0.0030442, -0.0017765, -0.0017586, 0.0019272, -0.0004310, -0.0022644, -0.0005078, -0.0019224]
      book_corpus_wiki_en_cased:
        v0.9: [-0.1915886, -0.0149789, -0.1013633, -0.0155754, 0.1225579, 0.0486554, 0.0553453, 0.0065891]
        v0.10: [0.0088110, 0.0041421, -0.0060925, 0.0004971, 0.0025128, -0.0022954, 0.0030285, -0.0060424]
  ernie_12_768_12:
    config: {vocab_size: 17964, max_length: 513, activation: relu, layer_norm_eps: 1.0e-05}
