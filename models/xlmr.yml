summary: Multilingual RoBERTa
architecture: roberta
definition: encoders.Roberta
config_schema: encoder
heads: [features, lm, classify, qa, tag, embed] # the first is the default

# The keys are those of GluonNLP's model.yml.
config: {extends: roberta, vocab_size: 250002}

checkpoint: {extends: roberta}
unsaved: {extends: roberta}
scripts: {extends: shared/gluonnlp1-encoder}
tasks: {extends: shared/gluonnlp1-encoder}
text: {extends: roberta, pieces: sentencepiece, renumbers_pieces: true}

huggingface: {extends: roberta, model_type: xlm-roberta, tokenizer_class: XLMRobertaTokenizer}

# GluonNLP's zoo names, each with its changes to `config` and its Hugging Face weights.
# The first is the one that the short name means.
variants:
  fairseq_xlmr_base:
    weights: FacebookAI/xlm-roberta-base
  fairseq_xlmr_large:
    weights: FacebookAI/xlm-roberta-large
    config: {units: 1024, hidden_size: 4096, num_heads: 16, num_layers: 24}
