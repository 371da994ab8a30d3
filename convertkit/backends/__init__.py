"""The kernels of each kind of device, and the rules that choose among them."""
