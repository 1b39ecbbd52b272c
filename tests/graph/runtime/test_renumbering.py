from streamface.frame import Face, Frame, SourceStatus
from streamface.graph.runtime.renumbering import (
    RecordRenumberer,
    get_first_track_id,
    offset_track_ids,
)


def deliver_frames(position, arrival_times_s):
    renumberer = RecordRenumberer("door", True, position)
    frames = [Frame("door", index, index / 2) for index in range(len(arrival_times_s))]
    for frame, arrival_s in zip(frames, arrival_times_s, strict=True):
        renumberer.renumber_record(frame, arrival_s)
        renumberer.advance_position(frame, arrival_s)
    return [(frame.index, frame.t) for frame in frames]


def test_renumberer_continues_indices_and_adds_the_downtime():
    position = [0.0] * 3
    assert deliver_frames(position, [100, 101]) == [(0, 0.0), (1, 0.5)]
    assert deliver_frames(position, [111, 112]) == [(2, 10.5), (3, 11.0)]


def test_renumberer_keeps_time_monotonic_if_the_clock_steps_back():
    assert deliver_frames([2, 0.5, 101], [50, 51]) == [(2, 0.5), (3, 1.0)]


def test_create_status_has_the_position_of_the_last_frame():
    for position, expected in [([0.0] * 3, (None, None)), ([2.0, 0.5, 101.0], (1, 0.5))]:
        status = RecordRenumberer("door", True, position).create_status("offline")
        assert (status.index, status.t) == expected


def test_offset_track_ids_changes_faces_ended_tracks_and_events():
    frame = Frame("door", faces=[Face((0, 0, 1, 1), track=1), Face((0, 0, 1, 1))])
    status = SourceStatus("door", "offline", ended_tracks=[1])
    status.emit("track", state="end", track=1)
    for record in (frame, status):
        offset_track_ids(record, restart_count=2)
    expected_id = get_first_track_id(2) + 1
    assert [face.track for face in frame.faces] == [expected_id, None]
    assert status.ended_tracks == [status.emitted[0][1]["track"]] == [expected_id]
