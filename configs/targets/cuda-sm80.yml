# A100, and PTX for later cards.
device: cuda
gpus: [80]
ptx: 80
