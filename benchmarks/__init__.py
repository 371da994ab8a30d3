"""The measurements behind the manual's figures. Run `python -m benchmarks` in a checkout.

Each module here is one benchmark, but for text_cnn.py, which is a model to try tuning on.

    harness/   what they share: the models and inputs, worker processes, and checks of outputs
    engines/   what runs inside a worker, often in a peer's own environment
    data/      model-written texts and sentences
    gpu/       the GPU check
"""
