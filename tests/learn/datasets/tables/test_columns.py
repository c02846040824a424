"""Selection of the label and feature columns. No column is dropped or converted without a warning."""

import pytest

from synth import InputError
from synth.learn import read_examples

TRAIN = "x,y,kind\n1,10,a\n2,30,b\n3,20,a\n5,40,b\n"


@pytest.fixture
def read_tables(tmp_path):
    def read_tables(train, query=None, **options):
        (tmp_path / "train.csv").write_text(train, "utf-8")
        (tmp_path / "query.csv").write_text(query or "", "utf-8")
        return read_examples(tmp_path / "train.csv", query and tmp_path / "query.csv", **options)

    return read_tables


def prepend_column(name, *cells):
    return "".join(f"{cell},{line}\n" for cell, line in zip([name, *cells], TRAIN.splitlines(), strict=True))


@pytest.mark.parametrize(
    "query",
    [
        "x,y\n7,8\n",
        "Y , X\n8,7\n",
        "y;kind;x\n8;?;7\n",
        "kind,y,note,x\n,8,hello,7\n",
        "7,8\n",
        "7 8 a\n",
        "x,y,kind\n7,8\n",
    ],
)
def test_query_columns_are_matched(read_tables, query):
    assert read_tables(TRAIN, query)[1].rows.tolist() == [[7, 8]]


@pytest.mark.parametrize(
    ("query", "message"), [("x,z\n7,8\n", "is missing the column y"), ("1,2,3,4\n", "has 4 columns")]
)
def test_unmatchable_query_is_rejected(read_tables, query, message):
    with pytest.raises(InputError, match=message):
        read_tables(TRAIN, query, label="kind")


@pytest.mark.parametrize(
    ("train", "query", "label"),
    [
        ("kind,x\na,1.5\nb,2.5\na,3.5\n", None, "kind"),
        ("x,Class,y\n1,0,1\n2,1,1\n3,0,0\n", None, "Class"),
        ("digit,x\n1,1.5\n2,2.5\n1,3.5\n", None, "digit"),
        ("id,u,v,w\n1,1,0,1\n2,2,1,1\n3,3,0,0\n", "u,w\n1,1\n", "v"),
    ],
)
def test_label_is_inferred_with_a_warning(read_tables, train, query, label):
    dataset, _ = read_tables(train, query)
    assert dataset.label_name == label
    assert f"using column {label!r} as the label" in dataset.notes[0]


def test_continuous_labels_require_regression(read_tables):
    table = "x,y\n1.5,0.1\n2.5,0.2\n3.5,0.3\n4.5,0.4\n"
    for options in ({}, {"label": "y"}):
        with pytest.raises(InputError, match="regress=True"):
            read_tables(table, **options)
    train, query = read_tables(table, "x,y\n1,0.5\n2,\n", regress=True)
    assert train.labels.tolist() == [0.1, 0.2, 0.3, 0.4]
    assert str(query.labels.tolist()) == "[0.5, nan]"


@pytest.mark.parametrize(
    ("table", "reason"),
    [
        (prepend_column("code", 7, 9, 7, 9), "maps one-to-one to the label"),
        (prepend_column("code", "p", "q", "p", "q"), "maps one-to-one to the label"),
        (prepend_column("SampleId", 1, 2, 3, 4), "is a row index"),
        (prepend_column("ID", 17, 4, 99, 23), "is a row index"),
        (prepend_column("name", "Ann", "Bo", "Cy", "Di"), "neither numeric nor categorical"),
        (prepend_column("day", "1/5/2024", "1/5/2024", "2/5/2024", "2/5/2024"), "dates"),
        (prepend_column("Date", 45301, 45302, 45302, 45377), "dates"),
        (prepend_column("z", 1, "NA", "", "?"), "mostly empty"),
        (prepend_column("blank", "", "", "", ""), "it is empty"),
        (prepend_column("remark", "ok", "ok", "ok", "ok"), "it is constant"),
    ],
)
def test_unusable_column_is_excluded_with_a_warning(read_tables, table, reason):
    train, _ = read_tables(table, label="kind")
    assert train.feature_names == ["x", "y"]
    assert reason in train.notes[0]


def test_near_copy_of_the_label_gets_a_warning(read_tables):
    table = "x,code,kind\n" + "".join(f"{x},{x % 2},{'ab'[x % 2]}\n" for x in range(20)) + "20,1,bb\n"
    assert "'code', which nearly equals the label" in read_tables(table, label="kind")[0].notes[0]


def test_explicit_features_override_selection(read_tables):
    assert read_tables(prepend_column("code", 7, 9, 7, 9), label="kind", features=["Y", "1"])[0].feature_names == [
        "y",
        "code",
    ]
    with pytest.raises(InputError, match="is the label"):
        read_tables(TRAIN, label="kind", features=["x", "kind"])


def test_categories_are_one_hot_encoded_and_not_standardized(read_tables):
    train, query = read_tables(prepend_column("color", "red", "red", "blue", "red"), "x,y,color\n1,1,Blue\n1,1,pink\n")
    assert train.feature_names == ["color=blue", "color=red", "x", "y"]
    assert train.numeric_feature_mask.tolist() == [False, False, True, True]
    assert query.rows[:, :2].tolist() == [[1, 0], [0, 0]]
    assert "no training row has 'pink'" in query.notes[0]


@pytest.mark.parametrize(
    "labels",
    [["cat", "NA", "007", "=1+1"], ["007", "7", "1.10", "1.1"], ["A", "a", "B", "b"], ["AABB", "AaBb", "aabb", "null"]],
)
def test_labels_are_preserved_verbatim(read_tables, labels):
    table = "x,kind\n" + "".join(f"{index},{label}\n" for index, label in enumerate(labels * 2))
    assert read_tables(table, label="kind")[0].labels.tolist() == labels * 2


def test_similar_labels_are_distinct_classes(read_tables):
    labels = ["Apple", "apple", "apple", "6", "6.0", "apple."]
    table = "x,kind\n" + "".join(f"{index},{label}\n" for index, label in enumerate(labels))
    train, query = read_tables(table, "x,kind\n1,APPLE\n", label="kind")
    assert (train.labels.tolist(), query.labels.tolist()) == (labels, ["APPLE"])
    assert "using '6', '6.0', 'Apple' and 2 more as separate classes" in train.notes[0]


@pytest.mark.parametrize(
    "labels", [["1", "1,000", "10", "10,000"], ["1", "1.000", "980"], ["$5", "€5"], ["5 g", "5 kg"]]
)
def test_inferred_label_is_not_parsed_as_a_number(read_tables, labels):
    table = "x\tdose\n" + "".join(f"{index * 7 % 9}\t{label}\n" for index, label in enumerate(labels * 3))
    assert read_tables(table, "x\n1\n")[0].labels.tolist() == labels * 3


@pytest.mark.parametrize("has_header", [True, False])
@pytest.mark.parametrize(
    "values", [["red", "yellow"], [0, 1], [f"city{letter}" for letter in "abcdefghijkl"], list(range(48))]
)
def test_column_that_determines_the_label_is_a_feature_if_the_query_has_it(read_tables, values, has_header):
    rows = [f"{values[index % len(values)]},{index * 7 % 31},{'ab'[index % 2]}\n" for index in range(48)]
    table, query = "origin,x,kind\n" + "".join(rows), "origin,x\n" * has_header + f"{values[1]},3\n{values[0]},4\n"
    assert read_tables(table, query, label="kind")[0].feature_names[0].startswith("origin")
    assert read_tables(table, label="kind")[0].feature_names == ["x"]


@pytest.mark.parametrize("name", ["id", "sample"])
def test_row_counter_is_excluded_even_if_the_query_has_it(read_tables, name):
    table = f"{name},x,kind\n" + "".join(f"{index},{index % 5},{'ab'[index > 5]}\n" for index in range(12))
    assert read_tables(table, f"{name},x\n12,3\n13,1\n")[0].feature_names == ["x"]


@pytest.mark.parametrize("header", ["", "x,sex,size\n", "Title\nx,sex,size\n"])
@pytest.mark.parametrize("first_row", [",m,", ",m,big", "4,,", ",,big", "-,-,-", "NA,f,", "?,?,?"])
def test_first_query_row_with_missing_cells_is_kept(read_tables, header, first_row):
    table = "x,sex,size,kind\n" + "1,m,big,a\n2,f,big,b\n3,m,small,b\n5,f,small,a\n"
    assert len(read_tables(table, f"{header}{first_row}\n1,f,small\n2,f,small\n", label="kind")[1].rows) == 3


@pytest.mark.parametrize(
    ("table", "query"),
    [
        ("red,big,a\nred,small,b\nblue,big,b\nblue,small,a\n", "red,big\nblue,small\n"),
        ("1,5,2,7,1,3,a\n2,2,4,1,0,8,b\n7,1,1,3,3,2,a\n", "1,2,3,4,5,6\n2,2,4,1,0,8\n"),
        (TRAIN, ",7\n,8\n"),
    ],
)
def test_query_without_a_header_keeps_all_rows(read_tables, table, query):
    assert len(read_tables(table, query)[1].rows) == 2


def test_real_fruit_table_keeps_its_label_out_of_the_features(shared_data):
    train, _ = read_examples(shared_data / "fruit" / "fruit_data_with_colors.txt", label="fruit_name")
    assert train.feature_names == ["mass", "width", "height", "color_score"]
    warnings = "\n".join(train.notes)
    assert "'fruit_label': it maps one-to-one to the label" in warnings
    assert "column 'mass' contains 30000" in warnings


@pytest.mark.parametrize(("label", "regress"), [("", False), ("?", False), ("NA", False), ("NA", True)])
def test_rows_without_label_or_features_are_excluded_and_counted(read_tables, label, regress):
    train, _ = read_tables(
        f"x,y,kind\n1,10,0\n7,7,{label}\n2,30,1\nNA,,1\n3,20,0\n5,40,1\n", label="kind", regress=regress
    )
    assert train.rows[:, 0].tolist() == [1, 2, 3, 5] and len(train.labels) == 4
    assert train.get_id_columns()[0][1].tolist() == [2, 4, 6, 7]
    assert "1 row (3) with no label" in train.notes[0] and "1 row (5) with no feature" in train.notes[1]


def test_missing_values_form_one_category(read_tables):
    table = "x,pain,kind\n" + "1,mild,a\n2,none,b\n3,,a\n4,?,b\n5,mild,b\n6,none,a\n" * 2
    train, query = read_tables(table, "x,pain\n1,NA\n", label="kind")
    assert train.feature_names == ["x", "pain=(missing)", "pain=mild", "pain=none"]
    assert query.rows.tolist() == [[1, 1, 0, 0]]


def make_visit_table(name, format_id, subject_count=40):
    rows = [
        f"{format_id(index % subject_count)},{index * 7 % 31}.5,{'ab'[index % subject_count % 3 > 0]}\n"
        for index in range(200)
    ]
    return f"{name},x,kind\n" + "".join(rows)


@pytest.mark.parametrize(
    ("name", "format_id"),
    [("patient", "P{}".format), ("Subject No", str), ("StoreID", str), ("who", "n{}".format), ("MRN", str)],
)
def test_repeated_id_defines_groups_and_is_not_a_feature(read_tables, name, format_id):
    train, _ = read_tables(make_visit_table(name, format_id), label="kind")
    assert train.feature_names == ["x"] and train.groups.tolist() == [index % 40 for index in range(200)]
    assert f"same {name!r} are held out together (40 groups)" in train.notes[0]


@pytest.mark.parametrize(
    "table",
    [
        # The label follows from its magnitude.
        make_visit_table("age", lambda subject: subject + 40 * (subject % 3 > 0)),
        make_visit_table("uv index", lambda subject: subject // 2),
        make_visit_table("subject", "art{}".format, 4),
    ],
)
def test_measurement_or_category_is_not_an_id(read_tables, table):
    assert read_tables(table, label="kind")[0].groups is None


def test_id_is_detected_by_name_when_its_label_varies(read_tables):
    assert read_tables(make_visit_table("Patient #", lambda subject: subject // 2), label="kind")[0].feature_names == [
        "x"
    ]


def test_empty_query_rows_get_a_warning(read_tables):
    _, query = read_tables(make_visit_table("user", str), "x,note\n1,a\n,\n,b\n2,c\n,\n", label="kind")
    assert query.get_id_columns()[0][1].tolist() == [2, 4, 5] and "skipped 1 empty row (3)" in " ".join(query.notes)


def test_group_and_features_override_inference(read_tables):
    assert read_tables(make_visit_table("age", str), label="kind", group="Age")[0].feature_names == ["x"]
    assert read_tables(make_visit_table("user", str), label="kind", features=["user,x"])[0].groups is None
    with pytest.raises(InputError, match="is the label"):
        read_tables(TRAIN, label="kind", group="kind")


@pytest.mark.parametrize(
    ("classes", "query_labels", "expected"),
    [("6 7", "6.0 7.00 8.0", "6 7 8.0"), ("Yes No", "yes NO", "Yes No"), ("6 6.0", "6.0 6 6.00", "6.0 6 6.00")],
)
def test_query_label_matches_a_unique_class(read_tables, classes, query_labels, expected):
    tables = [
        "x,kind\n" + "".join(f"5,{name}\n" for name in names) for names in (classes.split() * 3, query_labels.split())
    ]
    train, query = read_tables(*tables, label="kind")
    assert query.labels.tolist() == expected.split() and set(train.labels) == set(classes.split())
    assert ("numeric spelling" in " ".join(train.notes)) == (classes == "6 6.0")


def test_category_matches_without_zero_fraction(read_tables):
    rows = [f"{size};{'ab'[index % 2]}\n" for index, size in enumerate(["1", "2", "small", "big", "huge"] * 4)]
    query = read_tables("size;kind\n" + "".join(rows), "size;kind\n2.0;a\n1,000;b\n", label="kind")[1]
    assert query.rows.tolist() == [[0, 1, 0, 0, 0], [0] * 5]


@pytest.mark.parametrize("cells", ["100 kB|601 MB|3 kB|4 kB", "1kWh|2.5MWh|3kWh|", "SEK 10|NOK 20|SEK 5|SEK 7"])
def test_mixed_alphabetic_units_are_rejected(read_tables, cells):
    with pytest.raises(InputError, match=f"row 3, column 'size': '{cells.split('|')[1]}' is not in"):
        read_tables(prepend_column("size", *cells.split("|")), label="kind")


@pytest.mark.parametrize("cells", ["1a 2b 3c 4d", "1st 2nd 3rd 4th", "9am 1pm 2pm 3pm"])
def test_codes_are_not_units(read_tables, cells):
    assert read_tables(prepend_column("code", *cells.split()), label="kind")[0].feature_names == ["x", "y"]


def test_query_inherits_decimal_mark_of_training_column(read_tables):
    train = prepend_column("mass", "1.844", "2.310", "5.007", "7.125")
    assert read_tables(train, "mass,x,y\n1.125,1,10\n6,2,20\n", label="kind")[1].rows[:, 0].tolist() == [1.125, 6]


def test_category_spellings_are_merged_with_a_warning(read_tables):
    train, _ = read_tables(prepend_column("color", "red", "Red.", "blue", "red"), label="kind")
    assert train.feature_names == ["color=blue", "color=red", "x", "y"]
    assert "read 'Red.' as 'red'" in train.notes[0]


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (prepend_column("site", *"pppp"), {"group": "site"}, "is constant, so it defines no groups"),
        (make_visit_table("name", "n{}".format, 101), {"features": ["name"]}, "101 categories; the limit is 100"),
        ("x,kind\n,a\nNA,b\n", {"features": ["x"]}, "no row has both a label and a feature"),
    ],
    ids=["constant group", "too many categories", "empty feature"],
)
def test_unusable_explicit_column_is_rejected(read_tables, table, options, message):
    with pytest.raises(InputError, match=message):
        read_tables(table, label="kind", **options)
