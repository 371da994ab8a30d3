# Any 64-bit Arm Linux machine, with NEON.
device: cpu
architecture: aarch64
cpu: generic
