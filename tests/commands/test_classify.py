"""The `synth classify` command."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from PIL import Image

from synth.commands import cli
from synth.runtime.assets import ASSETS_DIRECTORY


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ASSETS_DIRECTORY / "tables" / "fruit.csv", "fruit.csv")
    Path("new.csv").write_text("Height;name;Width\n4,3;small;5,9\n10;tall;7\n")


def run_classify(*arguments, status=0):
    result = CliRunner().invoke(cli, ["classify", *arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def run_classify_json(*arguments):
    return json.loads(run_classify(*arguments, "--json").stdout)


def read_csv(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_cross_validation_reports_accuracy_and_confusion():
    result = run_classify_json("fruit.csv", "-o", "held.csv")
    assert 0.7 < result["accuracy"] < 1
    assert result["confusion"]["mandarin"] == {"mandarin": 5}
    assert sum(row["fruit"] != row["prediction"] for row in read_csv("held.csv")) == result["wrong"]
    text = run_classify("fruit.csv").stdout
    assert f"({result['wrong']} of 59 wrong)" in text and "true \\ predicted" in text


def test_predictions_are_printed_or_written():
    assert "mandarin" in run_classify("fruit.csv", "new.csv").stdout
    run_classify("fruit.csv", "new.csv", "-k", "3", "-o", "out.csv")
    assert read_csv("out.csv") == [
        {"row": "2", "name": "small", "prediction": "mandarin", "confidence": "1.000"},
        {"row": "3", "name": "tall", "prediction": "lemon", "confidence": "1.000"},
    ]


def test_tables_are_standardized_by_default():
    Path("train.csv").write_text("x,y,kind\n0,0,a\n0.1,3000,a\n1,1000,b\n0.9,2000,b\n")
    Path("query.csv").write_text("x,y\n0,900\n")
    for flags, expected in (([], "a"), (["--no-standardize"], "b")):
        assert (
            run_classify_json("train.csv", "query.csv", "-k", "1", *flags)["predictions"][0]["prediction"] == expected
        )


def test_explanations_use_file_row_numbers():
    (first, _) = run_classify_json("fruit.csv", "new.csv", "-k", "3", "--explain", "-o", "out.csv")["predictions"]
    lines = Path("fruit.csv").read_text().splitlines()
    assert [lines[neighbor["row"] - 1].split(",")[0] for neighbor in first["neighbors"]] == ["mandarin"] * 3
    assert read_csv("out.csv")[0]["neighbors"] == " | ".join(str(neighbor["row"]) for neighbor in first["neighbors"])
    assert (
        "row 2: mandarin (votes: mandarin 100%)" in run_classify("fruit.csv", "new.csv", "-k", "3", "--explain").stdout
    )


def test_regression():
    Path("train.csv").write_text("x,y\n0,10\n1,20\n9,90\n")
    Path("query.csv").write_text("x\n0.4\n")
    result = run_classify_json("train.csv", "query.csv", "--regress", "-k", "2")
    assert result["predictions"] == [{"row": 2, "prediction": 15, "spread": 5}]
    assert run_classify_json("fruit.csv", "--regress", "--label", "height")["r2"] > 0.7


def test_labels_are_preserved_and_formulas_are_escaped():
    labels = ["cat", "NA", "007", "=1+1", "-1", "+", "@x", "-2+3", "a;=1", "é"]
    Path("train.csv").write_text("x,=kind\n" + "".join(f"{x},{label}\n" for x, label in enumerate(labels)), "utf-8")
    result = run_classify_json("train.csv", "train.csv", "--label", "=kind", "-k", "1", "-o", "out.csv")
    assert [row["prediction"] for row in result["predictions"]] == labels
    escaped = ["cat", "NA", "007", "'=1+1", "-1", "+", "'@x", "'-2+3", "a;'=1", "é"]
    assert [(row["'=kind"], row["prediction"]) for row in read_csv("out.csv")] == list(
        zip(escaped, escaped, strict=True)
    )


@pytest.mark.parametrize(
    "arguments",
    [
        "--metric manhattan --vote distance",
        "--metric minkowski -p 3",
        "--pca 2 --select 2",
        "--condense",
        "--folds 59 -k 3",
    ],
)
def test_model_options_give_reasonable_accuracy(arguments):
    assert run_classify_json("fruit.csv", *arguments.split())["accuracy"] > 0.7


def test_label_that_the_terminal_cannot_show_is_escaped():
    Path("train.csv").write_text("x,kind\n1,猫\n2,犬\n", "utf-8")
    result = CliRunner(charset="cp1252").invoke(cli, ["classify", "train.csv", "train.csv"], catch_exceptions=False)
    assert "\\u732b" in result.stdout


def test_image_directory_is_classified():
    for name, color in {"warm/a": "red", "warm/b": "orange", "cool/c": "blue", "cool/d": "teal"}.items():
        Path("train", name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (90, 70), color).save(f"train/{name}.jpg")
    Image.new("RGB", (20, 30), "navy").save("sea.png")
    (result,) = run_classify_json("train", "sea.png", "-k", "1", "--explain")["predictions"]
    assert (result["file"], result["prediction"], result["neighbors"][0]["file"]) == ("sea.png", "cool", "cool/c.jpg")


@pytest.mark.parametrize("name", ["query.jpg", "query.PNG"])
def test_plot_replaces_an_earlier_plot_but_not_a_possible_query(name):
    for index, color in enumerate(["red", "orange", "blue", "navy"]):
        Path(f"train/{index // 2}").mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (16, 16), color).save(f"train/{index // 2}/{index}.png")
    original = Path(shutil.copy("train/0/0.png", name)).read_bytes()
    for further_arguments in ([], ["train/1/2.png"]):
        assert "not an earlier plot" in run_classify("train", "--plot", name, *further_arguments, status=1).stderr
    assert Path(name).read_bytes() == original
    Path(name).unlink()
    for _ in range(2):
        assert f"Wrote {name}" in run_classify("train", "train/1/2.png", "-k", "1", "--plot", name).stderr


@pytest.mark.parametrize(
    "arguments", ["fruit.csv new.csv", "fruit.csv --regress --label width", "fruit.csv --features width -k 1"]
)
def test_plot_never_replaces_a_file_by_default(arguments):
    Path("fruit_plot.png").write_text("mine")
    run_classify(*arguments.split(), "--plot")
    assert Path("fruit_plot.png").read_text() == "mine"
    with Image.open("fruit_plot_2.png") as plot:
        assert len(plot.getcolors(1 << 24)) > 100


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.csv", "cannot read absent.csv"),
        ("fruit.csv -o fruit.csv", "is an input"),
        ("fruit.csv new.csv -o ./new.csv", "is an input"),
        ("fruit.csv -o out.xlsx", "must end in .csv"),
        ("fruit.csv --plot new.csv", "must end in one of .png"),
        ("fruit.csv new.csv -k 60", "k is 60, but there are only 59"),
        ("fruit.csv -k 50", "k is 50, but a fold leaves only 4"),
        ("fruit.csv --explain", "requires a QUERY"),
        ("fruit.csv -p 3", "--metric minkowski"),
        ("fruit.csv --regress --label fruit", "row 2, column 'fruit': 'apple' is not a number"),
        ("fruit.csv --regress --vote balanced", "--vote balanced"),
        ("fruit.csv --group basket", "no column 'basket'"),
        ("fruit.csv .", "is a directory"),
    ],
)
def test_invalid_input_prints_an_error_and_changes_no_file(arguments, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in run_classify(*arguments.split(), status=1).stderr.splitlines()[-1]
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_json_has_no_infinity():
    Path("far.csv").write_text("width,height\n1e300,1e307\n")
    assert run_classify_json("fruit.csv", "far.csv", "--explain")["predictions"][0]["neighbors"][0]["distance"] is None
    Path("huge.csv").write_text("x,y\n1,2\n2,1e300\n3,1\n")
    assert (
        "row 3, column 'y': the value exceeds the limit"
        in run_classify("huge.csv", "--regress", "--json", status=1).stderr
    )


@pytest.mark.parametrize(
    ("content", "options", "status", "message"),
    [
        ('"x,kind"\n"1,a"\n"2,b"\n', [], 1, "only one column, 'x,kind'"),
        ("day,kind\n2024-01-01,a\n2024-01-02,b\n", ["--label", "kind"], 1, "excluded 'day' (it contains dates"),
        ("x,kind\n1,a\n2,b\n", ["--encoding", "ansi9"], 1, "unknown text encoding 'ansi9'"),
        ("x,kind\n1,a\n2,b\n3,a\n", ["--pca", "9"], 1, "9 components from 1 features"),
        ("x,kind\n1,a\n2,b\n3,a\n4,?\n", [], 0, "excluded 1 row (5) with no label"),
    ],
)
def test_message_names_the_root_cause(content, options, status, message):
    Path("odd.csv").write_text(content)
    assert message in " ".join(run_classify("odd.csv", *options, status=status).stderr.split())


def test_every_query_with_missing_values_gets_a_prediction():
    Path("gaps.csv").write_text("name,width,height\nsmall,,4.3\nblank,NA,?\ntall,7,10\n")
    result = run_classify("fruit.csv", "gaps.csv", "-k", "3", "-o", "out.csv", "--plot", "out.png")
    assert [row["prediction"] for row in read_csv("out.csv")][::2] == ["mandarin", "lemon"]
    assert "can only guess for 1 row (3) with no feature" in " ".join(result.stderr.split())


def test_low_recall_class_and_baseline_are_reported():
    is_rare = [index % 20 == 0 for index in range(400)]
    rows = (
        f"{index % 97},{40 if is_rare[index] else index % 89},{'faulty' if is_rare[index] else 'good'}\n"
        for index in range(400)
    )
    Path("parts.csv").write_text("x,y,label\n" + "".join(rows))
    result = run_classify_json("parts.csv", "-k", "15")
    assert (result["commonest"], result["baseline"], result["balanced_accuracy"]) == ("good", 0.95, 0.5)
    assert result["recall"] == {"faulty": 0, "good": 1} and "--vote balanced" in result["notes"][-1]
    assert "--label selects another" in result["notes"][0]
    expected = "Always predicting 'good', the majority class, would score 95.00%"
    assert expected in run_classify("parts.csv").stdout
    assert run_classify_json("parts.csv", "--vote", "balanced")["recall"]["faulty"] > 0.5


def test_public_tables_need_only_a_label(shared_data):
    penguins = run_classify_json(str(shared_data / "tables" / "penguins.csv"), "--label", "species")
    assert penguins["examples"] == 344 and penguins["accuracy"] > 0.97
    wine = run_classify_json(str(shared_data / "tables" / "wine.csv"), "--label", "quality")
    assert wine["baseline"] < wine["accuracy"] < 0.62 and any("240 rows repeat" in warning for warning in wine["notes"])
