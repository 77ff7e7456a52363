"""Does ahead of time all that a pipeline would otherwise do at its first calls."""

import re

from .._jit import PACKAGE
from .._jit.compile import preload_all
from ..text.inputs import SINGLES, gather
from . import output
from .pipeline import Pipeline, triton_failure
from .route import always_triton

_MODEL_FOLDER = re.compile(r"\.models\.\w+\.")
_TEXTS = ["These rows are enough to start the helper threads."] * 4096


def warm_up(pipeline: Pipeline) -> None:
    """Loads every kernel but those of other kinds of model, and makes the memo and the tables."""
    own = _MODEL_FOLDER.findall(type(pipeline.spec.model).__module__)
    preload_all(
        lambda name: name.startswith(f"{PACKAGE}.") and _MODEL_FOLDER.findall(name) in ([], own)
    )
    pipeline.table.decoder.decode([], False)
    routes = [route := pipeline.route(None)]
    if route.takes_triton and triton_failure(route.device) is None:
        routes.append(always_triton(route.device))
    for route in routes:
        pipeline.run(gather(_TEXTS), pipeline.request(SINGLES), route, output.ragged)
