import json

import pytest

from torchrl_rqiqn.envs.usv import Scenes

SCENES = [
    {
        "start": [1, 2],
        "goal": [3, 4],
        "heading": 0.5,
        "speed": 0,
        "vortices": [],
        "obstacles": [[5, 6, 1]],
    },
    {
        "start": [1, 2],
        "goal": [3, 4],
        "heading": 0,
        "speed": 1,
        "vortices": [[7, 8, -9]] * 2,
        "obstacles": [],
    },
]
TEXT = json.dumps(SCENES, indent=1)


@pytest.mark.parametrize(
    "contents",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n\r\n").encode(),
        TEXT.upper().encode(),
    ],
)
def test_files_as_people_save_them(contents, tmp_path):
    (tmp_path / "in.json").write_bytes(contents)
    Scenes.load(tmp_path / "in.json").save(tmp_path / "out.json")
    assert json.loads((tmp_path / "out.json").read_text()) == SCENES


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TEXT[:-9], "not valid JSON"),
        ("[]", "list of 1 to"),
        (TEXT.replace("obstacles", "obstacle"), "scene 1: unknown key 'obstacle'"),
        (TEXT.replace('"speed": 1,', ""), "scene 2: 'speed' is missing"),
        (TEXT.replace('"speed": 1,', '"speed": 1, "Speed": 2,'), "'speed' twice"),
        (TEXT.replace("0.5", "NaN"), "heading takes numbers"),
        (TEXT.replace("0.5", '"0,5"'), "heading takes numbers"),
        (json.dumps([{**SCENES[0], "obstacles": [[5, 6, -1]]}]), "radius"),
        (json.dumps([{**SCENES[0], "vortices": [[5, 6]]}]), "3 numbers"),
        (json.dumps([{**SCENES[0], "obstacles": [[5, 6, 1]] * 257}]), "at most 256"),
    ],
    ids=lambda value: value[:20],
)
def test_malformed_files_name_the_cause(text, cause, tmp_path):
    (tmp_path / "in.json").write_text(text)
    with pytest.raises(ValueError, match=f"in.json.*{cause}"):
        Scenes.load(tmp_path / "in.json")
