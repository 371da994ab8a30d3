"""From tensors to machine code: the schedule, the Relax module, and kernels for each device."""
