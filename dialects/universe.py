"""The `xdsl.universe` entry point, through which `xdsl-opt` finds accy's dialects.

It offers no passes: xDSL refuses a plug-in whose names clash with its own, as `cse`, `dce` and others would.
"""

from functools import partial
from pkgutil import resolve_name

from xdsl.universe import Universe

from accy.dialects.text import OWN_DIALECTS

UNIVERSE = Universe(all_dialects={name: partial(resolve_name, path) for name, path in OWN_DIALECTS.items()})
