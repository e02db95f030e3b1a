"""The images of the simulated cameras."""

from contextlib import closing

import numpy as np
import pytest

from hal.rig import load_rig
from sim.bullet.culling import MeshCuller
from sim.engine import create_renderer


@pytest.mark.parametrize("rig_name", ["iiwa", "panda"])
def test_culling_changes_no_pixel(rig_name, monkeypatch):
    rig, rng = load_rig(rig_name), np.random.default_rng(0)
    poses = [
        {joint.name: np.clip(joint.home + rng.normal(0, 0.35), joint.lower, joint.upper) for joint in rig.joints}
        for _ in range(20)
    ]

    def render_poses():
        with closing(create_renderer(rig)) as renderer:
            return [renderer.render_camera("left", pose, 50) for pose in poses]

    culled_images = render_poses()
    monkeypatch.setattr(MeshCuller, "cull_meshes", lambda *_: None)
    assert np.array_equal(culled_images, render_poses())


def test_the_overview_shows_the_links_that_a_camera_could_not_see(rig):
    home = {joint.name: joint.home for joint in rig.joints}
    with closing(create_renderer(rig)) as renderer:
        expected = renderer.render_overview(home, 80, 60)
        renderer.render_camera("left", home | {"left_pan": 1.0}, 50)
        assert np.array_equal(renderer.render_overview(home, 80, 60), expected)
