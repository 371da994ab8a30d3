# The GPU of this machine. Without one: A100 and H100 code, and PTX for the other cards from Turing on.
device: cuda
prefer_local_gpu: true
gpus: [80, 90]
ptx: 75
