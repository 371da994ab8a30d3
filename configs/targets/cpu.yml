# The machine that converts. The bundle needs the vector instructions that this machine has.
device: cpu
cpu: native
