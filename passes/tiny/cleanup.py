"""xDSL's two clean-up passes, with the descriptions that `--list-passes` shows."""

from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination
from xdsl.transforms.dead_code_elimination import DeadCodeElimination


class Cse(CommonSubexpressionElimination):
    """Compute each repeated expression once."""


class Dce(DeadCodeElimination):
    """Remove operations that no output depends on. Unused inputs stay."""
