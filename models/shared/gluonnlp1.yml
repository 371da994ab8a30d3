# Not a card: what the pretrained models of GluonNLP 1.0 have in common. Its scripts load them
# from the zoo. A model of other sizes was built from a model.yml, which may say anything.
unsaved:
  asked:
    layer_norm_eps:
      meaning: The epsilon of the layer norms. The model's model.yml has it.
  shown:
    pos_embed_type: sinusoidal positions are saved under another name
  elsewhere:
    layout: chooses the order of the inputs' axes
    dtype: the graph is float32
    lower: the tokenizer's
    strip_accents: the tokenizer's
