"""What a task group's record leaves out: texts that others wrote, and that no decision reads."""

from msgspec.structs import replace

from sherpa_py.kinds.group.decide.stored import ScaleInRequest
from sherpa_py.model.allocations import Scaling
from sherpa_py.support.hiding import Masks

GROUP_MASKS: Masks = {
    ScaleInRequest: lambda request: replace(request, meta={}, who="", reason=""),
    Scaling: lambda scaling: replace(scaling, message=""),
}
