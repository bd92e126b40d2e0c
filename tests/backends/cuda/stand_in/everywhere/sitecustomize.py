"""Gives the stand-in driver to every Python process that has this folder on its path, for `gpu_check.py --rehearse`."""

from tests.backends.cuda.stand_in import install_driver

install_driver()
