"""Uniform and gridded currents, land, NetCDF files, and training on the user's scenes."""

import json
import math
import shutil

import numpy as np
import pytest
import torch
import xarray
from scipy.interpolate import RegularGridInterpolator

import torchrl_rqiqn as rq
from tests.helpers import OPEN_WATER, stop_at, tiny_run
from torchrl_rqiqn.envs.usv import Physics, Scenes, USVEnv, read_currents
from torchrl_rqiqn.envs.usv.currents import Field
from torchrl_rqiqn.tasks import Split

COAST, FULL_AHEAD = 4, 7


def sail(currents, action=COAST, steps=1, **options):
    scenes = Scenes.from_list([OPEN_WATER | {"current": one} for one in currents])
    env = USVEnv(scenes=scenes, dtype=torch.float64, **options)
    return env.rollout(steps, lambda td: td.set("action", torch.full(td.shape, action)))


def test_a_uniform_current_carries_the_boat_and_leaves_its_neighbour_alone():
    steps = sail([[0.5, -1], None], physics=Physics(current=2.0))
    torch.testing.assert_close(
        steps["next", "pose"][:, 0, :2].tolist(), [[11.0, 8], [10.0, 10]], check_dtype=False
    )
    assert steps["observation"][0, 0, :2].tolist() == [1, -2]


def test_a_field_is_bilinear_and_goes_on_past_its_edge():
    dice = np.random.default_rng(0)
    flow, points = dice.normal(size=(2, 5, 7)), dice.uniform(-5, 25, (200, 2))
    grid = {"east": flow[0].tolist(), "north": flow[1].tolist(), "spacing": [3, 4]}
    env = USVEnv(scenes=Scenes.from_list([OPEN_WATER | {"current": x} for x in ([9, 9], grid)]))
    env.reset()
    found = env.world.take(slice(1, 2)).current(*torch.tensor(points).float().T, env.physics)
    reference = RegularGridInterpolator(
        (4 * np.arange(5), 3 * np.arange(7)), flow.transpose(1, 2, 0)
    )
    np.testing.assert_allclose(
        np.stack(found, 1), reference(points.clip(0, [18, 16])[:, ::-1]), atol=1e-5
    )


def test_the_sonar_sees_land_and_the_boat_runs_aground():
    wall = [[None if x in (18, 19) else 0 for x in range(50)]] * 21
    steps = sail([{"east": wall, "north": wall, "spacing": 1}], FULL_AHEAD, 30)[0]
    assert steps["observation"][0, 4 + 2 * 5] == pytest.approx(7.25)  # the beam straight ahead
    assert steps["next", "collision"][-1]
    assert 16.4 < steps["next", "pose"][-1, 0] < 19


def test_land_is_covered_and_water_is_not():
    land = np.random.default_rng(1).random((6, 8)).repeat(3, 0).repeat(3, 1) < 0.4
    discs = np.array(
        Field(np.where(land, np.nan, 0)[..., None].repeat(2, 2), (2, 1)).land_discs(256)
    )
    y, x = np.indices(land.shape)[..., None]
    assert ((np.hypot(2 * x - discs[:, 0], y - discs[:, 1]) <= discs[:, 2]).any(-1) == land).all()


def netcdf(file, unit="cm s-1", name="eastward_sea_water_velocity", depths=1):
    """Latitudes descend, axes are swapped, and the current in cm/s is (longitude, latitude)."""
    x, y = np.meshgrid([10.0, 11, 12], [61.0, 60, 59], indexing="ij")
    y[2, 0] = np.nan
    names = name, "northward_sea_water_velocity"
    variables = {
        key: (("Depth", "i", "j"), np.stack([values] * depths), {"units": unit, "standard_name": n})
        for key, values, n in zip("UV", (x, y), names, strict=True)
    }
    axes = {"i": ("i", x[:, 0], {"units": "degrees_east"}), "j": ("j", y[0], {"units": "degree_N"})}
    xarray.Dataset(variables, axes).to_netcdf(file, encoding={"V": {"_FillValue": -999.0}})
    return file


def test_a_netcdf_field_is_ordered_converted_cropped_and_scaled(tmp_path):
    file = netcdf(tmp_path / "sea.nc")
    true = read_currents(file, size=None)
    assert true.spacing == pytest.approx((111_195 / 2, 111_195))  # the cosine of 60 degrees
    assert true.flow[0, 1].tolist() == pytest.approx([0.11, 0.59])
    assert np.argwhere(true.land).tolist() == [[2, 2]]
    part = read_currents(file, x=[10, 11], size=40, top_speed=2)
    assert part.spacing == pytest.approx((10, 20))
    assert part.flow[2, 1].tolist() == pytest.approx(2 * np.array([11, 61]) / math.hypot(11, 61))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"unit": "furlongs"}, "U has the unknown unit 'furlongs'"),
        ({"unit": "m"}, "U has the unknown unit 'm'"),
        ({"name": "sea_water_temperature"}, "no eastward current"),
        ({"depths": 2}, "several of Depth"),
    ],
)
def test_a_file_that_cannot_be_read_as_currents_says_why(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        read_currents(netcdf(tmp_path / "sea.nc", **options))


@pytest.mark.parametrize(
    ("current", "message"),
    [
        ([1], "must be"),
        ([1, "fast"], "must hold numbers"),
        ([1e9, 0], "above 100 m/s"),
        ({"east": [[0], [0, 0]], "north": [[0]], "spacing": 1}, "rows of one length"),
        ({"east": [[None, 0]], "north": [[0, 0]], "spacing": 40}, "start lies on land"),
        ({"same_as": 1}, "an earlier scene"),
        ({"file": "nowhere.nc"}, "no file of currents"),
        ({"file": "sea.nc", "x": [1]}, "two numbers"),
        ({"file": "sea.nc", "speed": 1}, "speed"),
    ],
)
def test_a_bad_current_is_named(current, message):
    with pytest.raises(ValueError, match=f"scene 1: .*{message}"):
        Scenes.from_list([OPEN_WATER | {"current": current}])


def test_the_black_sea_has_its_published_top_speed(shared):
    field = read_currents(shared / "usv/black_sea_currents.nc")
    assert np.nanmax(np.linalg.norm(field.flow, axis=-1)) == pytest.approx(0.34, abs=0.01)


def test_a_run_trains_on_the_users_scenes_and_keeps_them_whole(tmp_path):
    (water := tmp_path / "my water").mkdir()
    sea = {"file": netcdf(water / "sea.nc", depths=2).name, "size": 80, "select": {"Depth": 1}}
    records = [OPEN_WATER | {"current": one} for one in (sea, [0, 1], sea)]
    (water / "scenes.json").write_text(json.dumps(records))
    given, words = Scenes.load(water / "scenes.json"), [f"env.scenes={water}/scenes.json"]
    whole = rq.evaluate(tiny_run(tmp_path / "whole", *words))
    stop_at(160, lambda: tiny_run(tmp_path / "parts", *words))
    shutil.rmtree(water)
    assert rq.resume(tmp_path / "parts")["evaluation"] == whole
    task, _ = rq.load_run(tmp_path / "parts")
    assert task.test_scenes.to_list() == given[:2].to_list()
    assert task.training_scenes.to_list()[2]["current"] == {"same_as": 1}
    northward = task.env(Split.TRAINING, range(64)).reset()["observation"][:, 1]
    assert northward.unique().tolist() == pytest.approx([0.5925, 1])
