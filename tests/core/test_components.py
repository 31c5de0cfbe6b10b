import numpy as np

from irl.core.components import steadiest_components

SIDE = 40


def keypoints(frames):
    """A spot's column, faintly, under a loud pattern of the stride's, which the second point has alone."""
    column = frames.sum((1, 3)).argmax(1)
    pattern = 50 * np.sin(2.1 * column)
    return np.stack([column + pattern, pattern, np.zeros(len(frames))], axis=1)


def test_the_first_component_is_the_position_and_not_what_varies_most():
    columns = np.arange(5, 35)
    frames = np.zeros((len(columns), SIDE, SIDE, 3), np.uint8)
    frames[np.arange(len(columns)), 20, columns] = 255
    (first,) = steadiest_components(keypoints, [frames], size=1).T
    assert abs(np.corrcoef(keypoints(frames) @ first, columns)[0, 1]) > 0.99


def test_a_camera_that_shows_nothing_gives_finite_components():
    blank = np.zeros((2, SIDE, SIDE, 3), np.uint8)
    assert np.isfinite(steadiest_components(keypoints, [blank], size=8)).all()
