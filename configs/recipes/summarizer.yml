# convertkit convert --config configs/recipes/summarizer.yml -o summarizer
source: bart
weights: facebook/bart-large-cnn
head: generate
precision: int8
