"""Our reader of event files, against files that TensorBoard's own code wrote."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto

from rlverdict.importers.events import read_scalars
from rlverdict.importers.notes import Notes

FORMS = {
    "simple": lambda x: {"simple_value": x},
    "float": lambda x: {"tensor": make_tensor_proto(np.float32(x))},
    "double": lambda x: {"tensor": make_tensor_proto(np.float64(x))},
    "whole": lambda x: {"tensor": make_tensor_proto(np.int64(x))},
    "packed": lambda x: {"tensor": {"dtype": 1, "tensor_content": np.float32(x).tobytes()}},
    "vector": lambda x: {"tensor": make_tensor_proto(np.float32([x, x]))},
    "text": lambda x: {"tensor": make_tensor_proto(str(x))},
    "histogram": lambda x: {"histo": {"min": x, "bucket": [x] * 3}},
}
VALUES = st.tuples(
    st.sampled_from(["a", "b", "é/c"]), st.sampled_from([*FORMS]), st.integers(-999, 999)
)
EVENTS = st.lists(
    st.tuples(st.integers(0, 2**40), st.lists(VALUES, max_size=3, unique_by=lambda v: v[0]))
)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(EVENTS)
def test_every_scalar_is_read_in_the_order_written(tmp_path_factory, events):
    path, written = tmp_path_factory.getbasetemp() / "events.out.tfevents.1", {}
    with path.open("wb") as file:
        RecordWriter(file).write(Event(file_version="brain.Event:2").SerializeToString())
        for step, values in events * 2:
            summary = {"value": [{"tag": tag, **FORMS[form](x)} for tag, form, x in values]}
            event = Event(wall_time=file.tell(), step=step, summary=summary)
            RecordWriter(file).write(event.SerializeToString())
            for tag, form, x in values:
                if form not in ("vector", "text", "histogram"):
                    written.setdefault(tag, []).append([step, x])
    found = read_scalars(path, bool, Notes())
    assert {tag: points.T.tolist() for tag, points in found.items()} == written
