"""A mesh with no daemon, for the tests of programs that use Huygens. See docs/reference/api.md."""

from huygens.testing._mesh import FakeMesh

__all__ = ["FakeMesh"]
