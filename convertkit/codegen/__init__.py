"""What no device changes: the order of kernels, their memory, the Relax module, and TIR."""
