# H100 and H200, and PTX for later cards.
device: cuda
gpus: [90]
ptx: 90
