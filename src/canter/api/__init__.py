"""The public functions. The command line is a thin layer over these."""

from canter import devices

devices.start()  # Before a user's JAX environment can start JAX with a single CPU device.
