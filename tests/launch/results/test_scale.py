"""`--scale` reads a sheet in the forms in which spreadsheets save it."""

import pytest

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.scale import read_scale

PLAIN = "task,low,high\nPong,-20.5,15\nÉté,200,7000.5\n"


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "scale.csv").write_bytes(text.encode(encoding))
    return read_scale(tmp_path / "scale.csv", {"Pong": True, "Été": True})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        PLAIN.replace("é", "e\N{COMBINING ACUTE ACCENT}"),
        "Pong;-20,5;15\r\nÉté;200;7.000,5\r\n",
        "sep=;\rScores, of 2015;;\r;;\rGame;Random;Human\rPong;-20,5;15,0\rÉté;200;7\u202f000,5\r",
        "Pong\n\nTask\tLow\tHigh\nPong\t\u221220.5\t15\nÉté\t2E+02\t7,000.5\nMean\t#N/A\t\n",
        'task,low,high,source\nPong,"-20,5",15,"a; b,\nc"\nÉté,200,"7000,5",\nQbert,n/a,n/a\n',
        ",high,year,low,task\n0,15,2015,-20.5,Pong\n1,7'000.5,,200,Été\n",
        "game,kind,random,human,note\nPong,ball,-20.5,15\nÉté,maze,200,7000.5,see 2015\n",
    ],
)
def test_every_form_gives_the_same_ends(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding) == {"Pong": (-20.5, 15), "Été": (200, 7000.5)}


@pytest.mark.parametrize(
    ("text", "high"),
    [
        ("Pong,0,1\nÉté,0,7.125", 7.125),
        ("Pong;0,5;1\nÉté;0;7.125", 7125),
        ("Pong;0.5;1\nÉté;0;7.125", 7.125),
        ("Pong;0;1\nÉté;0;7,125\nOther;0;0,125", 7.125),
        ('Pong,0.5,1\nÉté,0,"7,125"', 7125),
    ],
)
def test_the_other_cells_show_which_mark_is_the_decimal_one(tmp_path, text, high):
    assert read(tmp_path, text)["Été"] == (0, high)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Pong;0;1\nÉté;0;7.125", 'line 2 has "7.125", which may be 7.125 or 7125'),
        ('Pong,0,1\nÉté,0,"7,000"', 'line 2 has "7,000", which may be 7 or 7000'),
        ("Pong;0.5;1,5\nÉté;0;7,125", '"7,125", which may be'),
        ("task,low,high\nPong,0,1\nÉté,0,7,000", 'line 3, "Été,0,7,000", has more cells'),
        ("game,random,dqn,human\nPong,0,1,2\nÉté,0,1,2", "names them low and high"),
        ("task,low,high,low\nPong,0,1,0\nÉté,0,1,0", "several columns"),
        ("Pong,O,1\nÉté,0,1", 'line 1 has "O" in place of a number'),
        ("Pong,0,1\nÉté,0,1.2.3", '"1.2.3" in place'),
        ("Pong,0,1e999\nÉté,0,1", '"1e999" in place'),
        ("Pong,0,1\nÉté,0,1\nPong,0,2", "line 3 repeats the task Pong"),
        ("Pong,0,1\nÉté,1,1", "better score than `low` for Été"),
        ("Pong,0,1", "no line for the task Été"),
        ("", "no line for the task Pong"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_quoted(tmp_path, text, message):
    with pytest.raises(LaunchError, match=message):
        read(tmp_path, text)
