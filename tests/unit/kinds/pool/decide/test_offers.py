import pytest

from sherpa_py.kinds.pool.decide.fit import Fit
from sherpa_py.kinds.pool.decide.offers import shape_digest
from sherpa_py.model.nodes import Constraint, Demands, Resources, Shape

LINUX = Constraint("${attr.kernel.name}", "=", "linux")
ODD = Constraint("${meta.größe}", "regexp", 'it\'s "\\d"\n')
SIZE = Resources(500, 1024, 300)
MANY_DEMANDS = Demands("gpu", ("dc1", "zürich-*"), (LINUX, ODD), ("docker", "exec"), (80, 443))


@pytest.mark.parametrize(
    ("shape", "fit", "stored"),
    [
        (Shape(SIZE), Fit(), "9f335329"),
        (Shape(SIZE, Demands(constraints=(LINUX,), ports=(80,))), Fit(node_cpu=4000), "5076c76c"),
        (Shape(SIZE, MANY_DEMANDS, "default/web", ("a volume",)), Fit(4000, 8192), "6501a4a0"),
    ],
)
def test_a_shape_has_the_digest_that_stored_checkpoints_know_it_by(shape, fit, stored):
    assert shape_digest(shape, fit) == stored
