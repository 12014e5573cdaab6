import numpy as np
import pytest

from edgecc.errors import InputError
from tests.quality.outputs import detector_rows, metric_for, normal, score


def corners(rows):
    return np.concatenate([rows[..., :2] - rows[..., 2:4] / 2, rows[..., :2] + rows[..., 2:4] / 2], -1)


def as_list(rows):
    scores = rows[..., 4:]
    return np.concatenate([corners(rows), scores.max(-1)[..., None], scores.argmax(-1)[..., None]], -1)


def with_background(rows):
    scores = np.concatenate([1 - rows[..., 4:].sum(-1, keepdims=True), rows[..., 4:]], -1).clip(0)
    return {"scores": scores, "boxes": corners(rows) / 640}


FORMS = [
    ("yolov8", lambda rows: rows.swapaxes(-1, -2)),
    ("yolov5", lambda rows: np.insert(rows, 4, 1, axis=-1)),
    ("decoded", as_list),
    ("decoded", with_background),
    ("decoded", lambda rows: {"b": corners(rows), "s": rows[..., 4:].max(-1), "c": rows[..., 4:].argmax(-1)}),
]


@pytest.mark.parametrize(("form", "encode"), FORMS)
@pytest.mark.parametrize(
    ("anchor", "row", "drop"),
    [
        pytest.param(0, (85, 305, 60, 60, 0.3, 0, 0), 0, id="nudged and hovering"),
        pytest.param(0, (80, 300, 60, 60, 0.1, 0, 0), 25, id="faded"),
        pytest.param(0, (80, 300, 60, 60, 0, 0, 0.3), 25, id="another class"),
        pytest.param(0, (110, 300, 60, 60, 0.3, 0, 0), 25, id="moved"),
        pytest.param(9, (80, 50, 60, 60, 0.9, 0, 0), 20, id="invented"),
        pytest.param(9, (82, 300, 60, 60, 0.5, 0, 0), 0, id="suppressed"),
    ],
)
def test_boxes_are_matched_by_class_and_overlap(form, encode, anchor, row, drop):
    source, other = detector_rows(4), detector_rows(4)
    other[:, 0, anchor] = row
    assert score(f"boxes:{form}", encode(source), encode(other)).drop == pytest.approx(drop)


def test_yolox_offsets_are_decoded_by_cell_and_stride():
    raw = np.zeros((1, 1, 8 * 12 + 4 * 6 + 2 * 3, 7), np.float32)
    raw[0, 0, 8 * 12 + 6 + 2] = (0.5, 0.25, np.log(2), 0, 0.9, 0, 0.8)
    found = metric_for("boxes:yolox", raw, picture=(1, 3, 64, 96)).detections({"y": raw[0]})
    np.testing.assert_allclose(found.corners, [[24, 12, 56, 28]], rtol=1e-5)
    assert (found.scores[0], found.classes[0]) == (pytest.approx(0.72), 1)


def test_a_detector_that_finds_nothing_cannot_pass():
    with pytest.raises(InputError, match="finds no box"):
        metric_for("boxes:yolov8", np.zeros((3, 1, 7, 50)))


@pytest.mark.parametrize(
    "encode",
    [
        lambda mask: np.eye(3)[mask] * 5 - 2,
        lambda mask: np.moveaxis(np.eye(30)[mask], -1, 2),
        lambda mask: mask,
        lambda mask: mask + 2.0,
        lambda mask: mask[:, :, None] * 6.0 - 3,
        lambda mask: mask[..., None] * 0.6 + 0.2,
    ],
)
def test_mask_overlap_is_averaged_over_classes_in_any_layout(encode):
    source, other = np.zeros((2, 3, 1, 20, 20), np.int64)
    source[..., :4] = other[..., :2] = 1
    accuracy = score("masks", encode(source), encode(other), picture=(1, 3, 80, 80))
    assert accuracy.drop == pytest.approx(100 * (1 - (2 / 4 + 16 / 18) / 2))


def test_a_stray_pixel_of_a_new_class_is_not_a_lost_class():
    source = np.zeros((3, 1, 20, 20), np.int64)
    source[..., :10] = 1
    other = source.copy()
    other[0, 0, 0, 0] = 7
    assert 0 < score("masks", source, other).high < 3


def test_cosine_sees_direction_and_not_length():
    source = np.tile([1.0, 0.0], (5, 1, 1))
    assert score("cosine", source, 7 * source).high == 0
    assert score("cosine", source, source + np.array([0, 1])).drop == pytest.approx(100 * (1 - 0.5**0.5))


def test_a_users_function_is_found_in_the_current_folder(tmp_path, monkeypatch):
    (tmp_path / "nearness.py").write_text(
        "def near(source, other):\n    return 50 - abs(source['y'] - other['y']).max()"
    )
    monkeypatch.chdir(tmp_path)
    assert score("nearness:near", normal(5, 1, 4), normal(5, 1, 4) + 2).drop == pytest.approx(2)
