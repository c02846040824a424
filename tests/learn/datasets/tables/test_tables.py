"""Real-world table variants give the same dataset as the clean file, or an error that names the cause."""

import csv
import datetime
import gzip
import io
import re
import tracemalloc
import unicodedata
import zlib

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from synth import InputError
from synth.learn import Format, read_examples
from synth.learn.datasets import file_contents
from synth.learn.datasets.tables import number_parsing, parser
from synth.learn.datasets.tables.table import Table

NAMES = ["width", "mass", "kind"]
ROWS = [[8.4, 1234.5, "Äpfel"], [-6.25, 80, "pear tree"], [7, 12000, "Äpfel"], [5.5, 987.25, "pear tree"]]


def format_table(separator=",", format_number=str, names=NAMES, rows=ROWS, **writer_options):
    file = io.StringIO()
    writer = csv.writer(file, delimiter=separator, **{"lineterminator": "\n"} | writer_options)
    writer.writerows(
        [names] * bool(names)
        + [[cell if isinstance(cell, str) else format_number(cell) for cell in row] for row in rows]
    )
    return file.getvalue()


def format_decimal_comma(number):
    return str(number).replace(".", ",")


def make_workbook(*sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


CLEAN = format_table()
HEADER, *LINES = CLEAN.splitlines(keepends=True)
BODY = "".join(LINES)
EQUIVALENT_TABLES = {
    "clean": CLEAN,
    "tabs": format_table("\t"),
    "bars": format_table("|"),
    "semicolons": format_table(";"),
    "spaces": format_table(" ").replace("5 ", "5 \t  ").replace("\n", " \n  "),
    "no-break spaces": format_table(" ").replace(" ", "\xa0") + "\f",
    "zero-width spaces": CLEAN.replace(",pear", ", \u200bpear"),
    "decimal commas": format_table(";", format_decimal_comma),
    "decimal commas and tabs": format_table("\t", format_decimal_comma),
    "decimal commas and spaces": format_table(" ", format_decimal_comma),
    "quoted decimal commas": format_table(",", format_decimal_comma),
    "one comma among points": format_table(";").replace("5.5", "5,5"),
    "thousands commas": format_table(",", "{:,}".format),
    "thousands points": format_table(";", lambda number: f"{number:,}".translate(str.maketrans(",.", ".,"))),
    "thousands spaces": format_table(";", lambda number: format_decimal_comma(f"{number:_}").replace("_", "\u202f")),
    "swiss thousands": format_table(";", lambda number: f"{number:_}".replace("_", "\u2019")),
    "exponents": format_table(",", "{:.6E}".format),
    "currency": format_table(",", lambda number: f"${number:,.2f}" if number > 0 else f"(${-number})"),
    "crowns": format_table(";", lambda number: f"{format_decimal_comma(number)} kr"),
    "reais": format_table(";", lambda number: f"{'-' * (number < 0)}R$ {format_decimal_comma(abs(number))}"),
    "typed units": format_table(",", "{}cm".format),
    "arabic digits": format_table(
        ";", lambda number: str(number).translate(str.maketrans("58.", "\u0665\u0668\u066b"))
    ),
    "percent": format_table(",", lambda number: f"{number * 100:.0f}%"),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "all quoted": format_table(quoting=csv.QUOTE_ALL),
    "quotes after spaces": CLEAN.replace("pear tree", ' "pear tree"'),
    "extra spaces": CLEAN.replace(",", " , ").replace("r t", "r\xa0t"),
    "windows line ends": format_table(lineterminator="\r\n"),
    "old mac line ends": format_table(lineterminator="\r"),
    "no last line end": CLEAN.rstrip(),
    "empty rows": "\n\n" + CLEAN.replace("tree\n", "tree\n\n  \n,,\n"),
    "many empty rows first": ",,\n" * 300 + CLEAN,
    "empty last column": CLEAN.replace("\n", ",\n"),
    "empty first column": "".join("," + line for line in CLEAN.splitlines(keepends=True)),
    "title": "Fruit, weighed in May\n\n" + CLEAN,
    "title with two commas": "Fruit, May, Berlin\n" + CLEAN,
    "units in every column": HEADER + "cm,kg,text\n" + BODY,
    "title from Excel": "Fruit;;\n;;\n" + format_table(";", format_decimal_comma),
    "title of three words": "Fruit in May\n" + format_table(" "),
    "export details": "Exported,2024-01-05\nRows,4\n" + CLEAN,
    "comment header": "# " + format_table(" "),
    "separator hint": "sep=;\n" + format_table(";"),
    "groups above the names": "Size,,Answer\n" + CLEAN,
    "units": HEADER + "cm,g,\n" + BODY,
    "dashes for units": HEADER + "-,-,\n" + BODY,
    "dashes for some units": "".join("," + line for line in [HEADER, "-,-,\n", *LINES]),
    "capital names": HEADER.upper() + BODY,
    "row index from pandas": "," + HEADER + "".join(f"{index},{line}" for index, line in enumerate(LINES)),
    "row names from R": format_table(" ", names=NAMES, rows=[[index, *row] for index, row in enumerate(ROWS)]),
    "notes on one row": HEADER.strip() + ",notes\n" + BODY.replace("Äpfel\n", 'Äpfel,"a,\nb"\n', 1),
    "decomposed accent": CLEAN.replace("Ä", unicodedata.normalize("NFD", "Ä"), 1),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": format_table("\t").encode("utf-16"),
    "cp1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "xlsx": make_workbook([NAMES, *ROWS]),
    "xlsx with a title": make_workbook([["Fruit"], [], [None, *NAMES], *([None, *row] for row in ROWS)]),
    "xlsx with sums beside it": make_workbook([NAMES, [*ROWS[0], None, "mean", 3.66], *ROWS[1:]]),
    "xlsx behind a cover": make_workbook([["Report"], ["by Ann"]], [NAMES, *ROWS]),
    "xlsx with numbers as text": make_workbook(
        [NAMES, *([format_decimal_comma(a), f"{b:,}".translate(str.maketrans(",.", ".,")), c] for a, b, c in ROWS)]
    ),
}


@pytest.fixture(autouse=True, scope="module", params=["in one batch", "in many batches"])
def batch_size(request):
    with pytest.MonkeyPatch.context() as patch:
        if "many" in request.param:
            patch.setattr(parser, "_CELLS_PER_BATCH", 0)
            patch.setattr(parser, "_MIN_CHUNK_CHARS", 3)
            patch.setattr(parser, "_MIN_BATCH_ROWS", 2)
        yield


@pytest.fixture
def write_file(tmp_path):
    def write_file(content, name="table.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write_file


@pytest.mark.parametrize("variant", EQUIVALENT_TABLES)
def test_variant_reads_like_the_clean_file(write_file, variant):
    train, query = read_examples(
        write_file(EQUIVALENT_TABLES[variant]), write_file(EQUIVALENT_TABLES[variant], "query.csv"), label="kind"
    )
    for dataset in (train, query):
        assert dataset.rows.tolist() == [row[:2] for row in ROWS]
        assert dataset.labels.tolist() == [row[2] for row in ROWS]


@pytest.mark.parametrize("separator", ",; \t")
@pytest.mark.parametrize("title", ["", "Fruit\n"])
def test_headerless_table_keeps_all_rows(write_file, separator, title):
    train, _ = read_examples(write_file(title + format_table(separator, names=None)))
    assert train.rows.tolist() == [row[:2] for row in ROWS]


@pytest.mark.parametrize(
    ("content", "has_header"),
    [
        ("0,1,2\n1.5,2.5,0\n3.5,1.5,1\n", True),
        ("400,410,420,kind\n0.1,0.2,0.3,a\n0.2,0.1,0.3,a\n", True),
        ("x,y,2024\n1,2,3\n4,5,6\n", True),
        ("1,2,3,a\n4,1,3,b\n2,2,2,a\n", False),
        ("1,2,3\n4,1,3\n", False),
        ("color,size,kind\nred,big,a\nblue,big,b\n", True),
        ("red,big,a\nred,big,b\nblue,small,a\n", False),
    ],
)
def test_header_is_detected_and_can_be_overridden(write_file, content, has_header):
    assert Table.from_bytes(write_file(content), content.encode(), Format()).has_header == has_header
    assert (
        Table.from_bytes(write_file(content), content.encode(), Format(header=not has_header)).has_header != has_header
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (" \n,,\n", "is empty"),
        ("\f", "is empty"),
        (HEADER, "a header but no rows"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "not a table"),
        (gzip.compress(CLEAN.encode())[:-9], "corrupt or truncated"),
        (make_workbook([NAMES, *ROWS])[:-99], "not a workbook"),
        (CLEAN.replace("8.4", "wide"), "row 2, column 'width': 'wide' is not a number"),
        (CLEAN.replace("80", "inf"), "row 3, column 'mass': 'inf' is not a number"),
        (CLEAN.replace("80", "1e999"), "row 3, column 'mass': '1e999' is not a number"),
        (CLEAN.replace("80", "8_0"), "row 3, column 'mass': '8_0' is not a number"),
        ("Title\n\n" + CLEAN.replace("\n7,", "\n\n7 cm,"), "row 7, column 'width': '7 cm' is not a number"),
        ("x,kind\n1,\n2,\n", "column 'kind' is the label, but it is empty"),
        (CLEAN.replace("80,", ""), "row 3: the header has 3 cells, this row 2"),
        (CLEAN.replace(".", ","), "row 2: the header has 3 cells, this row 5"),
        (CLEAN.replace("80,", '80,"'), "row 3: unclosed quote"),
        (CLEAN.replace(",pear", ',"pear'), "row 3: unclosed quote"),
        ("x\tkind\n1,234\ta\n987\tb\n", "row 2, column 'x': '1,234' may be 1234 or 1.234; specify `decimal='point'`"),
        ("x;kind\n987;a\n1.234;b\n", "row 3, column 'x': '1.234' may be 1.234 or 1234"),
        ("x;kind\n1,5;a\n2.5;a\n1,234;b\n", "row 4, column 'x': '1,234' may be"),
        ("x\tkind\n980\ta\n1.250\tb\n", "row 3, column 'x': '1.250' may be 1.25 or 1250"),
        ("x,kind\n980,a\n1.250,b\n", "row 3, column 'x': '1.250' may be 1.25 or 1250"),
        ("x;kind\n980;a\n1,250;b\n", "row 3, column 'x': '1,250' may be 1250 or 1.25"),
        ("y,x,kind\n0.5,980,a\n2.5,1.250,b\n", "row 3, column 'x': '1.250' may be 1.25 or 1250"),
        ("y;x;kind\n" + "0,5;980;a\n" * 200 + "2,5;1,417;b\n", "row 202, column 'x': '1,417' may be"),
        ("x,kind\n$5,a\n€6,b\n", "row 3, column 'x': '€6' is not in [$], the unit of other rows"),
        ("x,kind\n5 cm,a\n60 mm,b\n", "row 3, column 'x': '60 mm' is not in cm"),
        ("x,kind\n5%,a\n6,b\n", "row 3, column 'x': '6' is not in %"),
        ("x,kind,kind\n1,a,a\n2,b,b\n", "columns 2 and 3 are both named 'kind'"),
        ("x,y\n1,2\n", "no column 'kind'; it has x, y"),
        ("1,2\n3,4\n", "has no header"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_malformed_table_error_names_the_cause(write_file, content, message):
    with pytest.raises(InputError, match=message):
        read_examples(write_file(content), label="kind")


def test_format_options_resolve_ambiguity(write_file):
    path = write_file("x\tkind\n1,234\tcafé\n987\tthé\n".encode("mac_roman"))
    for decimal, number in (("point", 1234), ("comma", 1.234)):
        train, _ = read_examples(path, form=Format(decimal=decimal, encoding="mac_roman"))
        assert (train.rows[0, 0], train.labels[0]) == (number, "café")
    book = write_file(make_workbook([NAMES, *ROWS], [NAMES, *ROWS[:3]]))
    assert "`sheet=` selects another" in read_examples(book)[0].notes[0]
    assert len(read_examples(book, form=Format(sheet="sheet1"))[0].rows) == 3


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("cp1252", "café thé"),
        ("cp1252", "Müller Schröder"),
        ("cp1252", "perché più"),
        ("cp1250", "žluťoučký červený hruška řepa"),
        ("cp1257", "ābols ķirsis plūme"),
        ("cp874", "แอปเปิล กล้วย ส้ม"),
        ("big5", "蘋果 香蕉 橘子 鳳梨"),
        ("utf-16", "蘋果 香蕉 上 ㈱"),
        ("utf-16-le", "pêche mûre"),
        ("cp1254", "kadın erkek"),  # noqa: RUF001
        ("cp1251", "яблоко груша лимон"),
        ("koi8-r", "яблоко груша лимон"),
        ("cp1253", "μήλο αχλάδι λεμόνι"),
        ("cp1255", "תפוח אגס לימון"),
        ("cp1256", "تفاح كمثرى ليمون"),
        ("cp932", "りんご みかん 男性 女性"),
        ("gbk", "苹果 橙子 正常 异常"),
        ("cp949", "사과 남자 여자"),
    ],
)
def test_code_page_is_detected_from_few_characters(write_file, encoding, labels):
    expected = labels.split() * 9
    content = format_table(";", rows=[[index / 8, index % 7, label] for index, label in enumerate(expected)])
    assert read_examples(write_file(content.encode(encoding)))[0].labels.tolist() == expected


@pytest.mark.parametrize("labels", ["pêche mûre pomme", "naïve Zoë", "tête pied", "Größe niño £5"])
@pytest.mark.parametrize("encoding", ["cp1252", "mac-roman"])
def test_ambiguous_code_page_is_reported_and_can_be_overridden(write_file, encoding, labels):
    expected = labels.split() * 9
    path = write_file(
        format_table(";", rows=[[index / 8, index % 7, label] for index, label in enumerate(expected)]).encode(encoding)
    )
    assert any("is garbled, specify `encoding=`" in warning for warning in read_examples(path)[0].notes)
    assert read_examples(path, form=Format(encoding=encoding))[0].labels.tolist() == expected


@pytest.mark.parametrize("encoding", ["utf-8", "cp1251", "utf-16"])
def test_encoding_is_detected_after_a_long_ascii_prefix(write_file, encoding):
    labels = ["apple"] * 30_000 + ["яблоко", "груша", "лимон"] * 50
    content = "x,kind\n" + "".join(f"{index % 7},{label}\n" for index, label in enumerate(labels))
    assert read_examples(write_file(content.encode(encoding)))[0].labels.tolist() == labels


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("cells", [["1.250", "2.400", "0.750"], ["1.250", "2.400", "NA"], ["980", "1.250", "2.5"]])
def test_three_decimals_are_a_fraction(write_file, separator, cells):
    train, _ = read_examples(write_file(format_table(separator, rows=[[cell, 1, "a"] for cell in cells])), label="kind")
    np.testing.assert_array_equal(train.rows[:, 0], [float(cell.replace("NA", "nan")) for cell in cells])


def test_ambiguous_number_is_resolved_by_the_option_or_the_training_table(write_file):
    path = write_file("x\tkind\n2\ta\n1.250\tb\n", "ambiguous.tsv")
    for decimal, expected in (("point", 1.25), ("comma", 1250)):
        assert read_examples(path, form=Format(decimal=decimal))[0].rows[1, 0] == expected
    assert read_examples(write_file("x,kind\n0.5,a\n3,b\n"), path)[1].rows[1, 0] == 1.25
    train, query = read_examples(write_file("x,kind\n0.5,a\n3.125,b\n"), path, form=Format(decimal="comma"))
    assert (train.rows[1, 0], query.rows[1, 0]) == (3.125, 1250)


def make_formatted_workbook(rows):
    """A tuple in `rows` is a value and its number format."""
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row_number, row in enumerate(rows, 3):
        for column_number, entry in enumerate(row, 2):
            value, number_format = entry if isinstance(entry, tuple) else (entry, "General")
            book.active.cell(row_number, column_number, value).number_format = number_format
    book.save(file)
    return file.getvalue()


def test_workbook_labels_are_displayed_text_and_features_are_stored_values(write_file):
    cells_by_label = {
        "007": (7, "000"),
        "7": 7,
        "1.10": (1.1, "0.00"),
        "1.1": 1.1,
        "1.125": 1.125,
        "1,000": (1000, "#,##0"),
        "50%": (0.5, "0%"),
        "Jan 2024": (datetime.date(2024, 1, 5), "mmm yyyy"),
        "TRUE": True,
    }
    path = write_file(
        make_formatted_workbook([["x", "kind"], *([(1.26, "0.0"), cell] for cell in cells_by_label.values())])
    )
    for dataset in read_examples(path, path, label="kind"):
        assert dataset.labels.tolist() == list(cells_by_label)
        assert set(dataset.rows[:, 0]) == {1.26}


def test_currency_in_a_number_format_is_a_unit(write_file):
    query = write_file(make_formatted_workbook([["x"], [(2, "[$¥-411]#,##0")]]), "query.xlsx")
    with pytest.raises(InputError, match=r"row 4, column 'x': '¥2' is not in \$"):
        read_examples(write_file("x,kind\n$1,a\n$2,b\n"), query)


def test_workbook_decimals_are_not_parsed_as_thousands(write_file):
    rows = [[1.234, "2,5", datetime.date(2024, 1, day), 7] for day in (1, 2)] + [
        [5, "3,5", datetime.date(2024, 1, 3), 8]
    ]
    train, _ = read_examples(write_file(make_workbook([["x", "y", "day", "class"], *rows])))
    assert (train.rows[0].tolist(), train.labels[0]) == ([1.234, 2.5], "7")


def test_one_column_with_decimal_commas_is_one_column(write_file):
    _, query = read_examples(write_file("x;kind\n1;a\n3;b\n"), write_file("x\n1,5\n2,5\n", "query.csv"))
    assert query.rows.tolist() == [[1.5], [2.5]]


def test_rows_after_the_head_are_parsed_and_validated(write_file):
    head = "x;kind\n" + "1;a\n2;b\n" * 4000
    train, _ = read_examples(write_file(head + "1,5;Größe\n"))
    assert (train.rows[-1, 0], train.labels[-1]) == (1.5, "Größe")
    with pytest.raises(InputError, match="row 8002: unclosed quote"):
        read_examples(write_file(head + '3;"a\n4;b\n'))


def test_class_named_total_is_kept(write_file):
    assert len(read_examples(write_file("kind,x\ntotal,1\npartial,2\npartial,4\ntotal,3\n"))[0].rows) == 4


def test_size_limits(write_file, monkeypatch):
    with (oversized_path := write_file("")).open("wb") as file:
        file.truncate(file_contents.MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="limit of 2 GB"):
        read_examples(oversized_path)
    with pytest.raises(InputError, match="limit of 100,000 columns"):
        read_examples(write_file("1," * 100_001))
    monkeypatch.setattr(file_contents, "MAX_FILE_BYTES", 10_000)
    for compressed in (gzip.compress(CLEAN.encode() * 1000), make_workbook([NAMES, *ROWS * 30])):
        with pytest.raises(InputError, match="exceeds the size limit"):
            read_examples(write_file(compressed))


@pytest.mark.parametrize(
    "cell", ["", "-", "1,2,3", "1.2.3", "12 34", "2024-01-05", "--1", "(1", "1e", "0x10", "inf", "1:30"]
)
def test_non_numeric_cell_is_not_a_number(cell):
    assert not number_parsing.is_number(cell)


@given(
    st.lists(
        st.tuples(st.floats(-1e9, 1e9), st.floats(0, 1), st.text('ab é",;=', min_size=1).map("x{}x".format)),
        min_size=2,
        max_size=8,
    ),
    st.sampled_from([(",", repr), ("\t", repr), (";", format_decimal_comma)]),
)
def test_written_table_round_trips(tmp_path_factory, rows, style):
    rows = [(0.5, 0.5, "x"), *((a, b, " ".join(name.split())) for a, b, name in rows)]
    path = tmp_path_factory.mktemp("table") / "table.csv"
    path.write_text(format_table(*style, rows=rows), "utf-8")
    train, _ = read_examples(path, label="kind", features=NAMES[:2])
    assert list(zip(*train.rows.T.tolist(), train.labels, strict=True)) == rows


@given(
    st.sampled_from(list(EQUIVALENT_TABLES.values())),
    st.lists(st.tuples(st.integers(0, 5000), st.integers(0, 3), st.text(',;"\t\n .-1a\0', max_size=3)), max_size=5),
)
def test_corrupted_table_gives_a_dataset_or_an_input_error(tmp_path_factory, content, edits):
    data = bytearray(content if isinstance(content, bytes) else content.encode())
    for position, length, insert in edits:
        data[(index := position % len(data)) : index + length] = insert.encode()
    path = tmp_path_factory.mktemp("table") / "table.csv"
    path.write_bytes(data)
    try:
        train, query = read_examples(path, path)
    except InputError as error:
        assert str(path) in str(error)
    else:
        assert not np.isinf(train.rows).any() and 0 < len(train.rows) <= len(query.rows)


@pytest.mark.parametrize(
    "block_count", [500, 1100]
)  # 4 MB each; with 1100, gzip's 32-bit size wraps to below the limit
def test_oversized_gzip_is_rejected_before_full_decompression(write_file, block_count):
    compressor, block = zlib.compressobj(1, wbits=31), b"1,2\n" * 2**20
    first, next_block = (compressor.compress(block) + compressor.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    path = write_file(
        first
        + next_block * (block_count - 1)
        + compressor.flush()[:-4]
        + (block_count * 2**22 % 2**32).to_bytes(4, "little")
    )
    tracemalloc.start()
    with pytest.raises(InputError, match="limit of 2 GB"):
        read_examples(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < file_contents.MAX_FILE_BYTES / 4


def test_truncated_gzip_is_not_reported_as_oversized(write_file):
    with pytest.raises(InputError, match="corrupt or truncated"):
        read_examples(write_file(gzip.compress(CLEAN.encode() * 200_000, 1)[:-9] + b"\xff" * 4))


@pytest.mark.parametrize(
    ("train", "query", "message"),
    [
        ("x,kind\n987,a\n1417,b\n", "y;x\n5;1.250\n", "query.csv, row 2, column 'x': '1.250' may be 1.25 or 1250"),
        ("x;kind\n1.200;a\n2.417;b\n", "x\n987\n", "table.csv, row 2, column 'x': '1.200' may be"),
        ("x,kind\n1 cm,a\n2 cm,b\n", "x\n15 mm\n", "query.csv, row 2, column 'x': '15 mm' is not in cm"),
        ("x,kind\ncm,\n1,a\n2,b\n", "x,kind\n[mm],\n15,a\n", "query.csv, row 3, column 'x': '15' is not in cm"),
        ("x,kind\n$1,a\n$2,b\n", "x\n¥2\n", "query.csv, row 2, column 'x': '¥2' is not in [$]"),
        ("x,kind\n1 kr,a\n2 kr,b\n", "x\n2 €\n", "'2 €' is not in kr"),
        ("x,kind\n30%,a\n60%,b\n", "x\n0.5\n40\n", "query.csv, row 3, column 'x': '40' is not in %"),
        ("x,kind\n30,a\n60,b\n", "x\n40%\n", "table.csv, row 2, column 'x': '30' is not in %"),
        ("x,kind\n2,a\n1417,b\n", "x,y\n1.250,5\n", "query.csv, row 2, column 'x': '1.250' may be"),
    ],
)
def test_query_with_conflicting_unit_or_decimal_mark_is_rejected(write_file, train, query, message):
    with pytest.raises(InputError, match=message):
        read_examples(write_file(train), write_file(query, "query.csv"), label="kind")


def test_query_outside_the_training_range_gets_a_warning(write_file):
    train = write_file("x,kind\n" + "0.3,a\n0.6,b\n" * 10)
    assert (
        "contains 40, but the training range is 0.3 to 0.6"
        in read_examples(train, write_file("x\n40\n", "query.csv"))[1].notes[0]
    )
    assert not read_examples(train, write_file("x\n0.9\n", "query.csv"))[1].notes


def test_row_counter_is_excluded_regardless_of_name(write_file):
    train, _ = read_examples(
        write_file("sample,x,kind\n" + "".join(f"{index + 1},{index % 5},{'ab'[index > 5]}\n" for index in range(12)))
    )
    assert train.feature_names == ["x"] and "'sample': it is a row index" in train.notes[-1]


def test_feature_with_a_comma_in_its_name_can_be_named(write_file):
    path = write_file('"width, cm",x,y,z,kind\n1,2,3,4,a\n5,6,7,8,b\n')
    assert read_examples(path, features=["Width, cm", "x,z"])[0].feature_names == ["width, cm", "x", "z"]


@pytest.mark.parametrize(
    "last_rows",
    [
        "Total,14301.75,\n",
        "Gesamtergebnis,14302\n",
        "14.65,14301.75,Total\n",
        ",,\n14.65,14301.75,Sum:\r\n3.66,3575.4,Average\r\n",
    ],
)
def test_summary_row_is_dropped_from_training_data(write_file, last_rows):
    train, _ = read_examples(write_file(CLEAN + last_rows))
    assert train.rows.tolist() == [row[:2] for row in ROWS] and "summarizes the others" in train.notes[0]


@pytest.mark.parametrize("last_rows", ["9,100,Total Recall\n", "3.66,3575.4,Sum of All Fears\n", "1,2,average\n"])
def test_row_with_summary_keyword_but_other_values_is_kept(write_file, last_rows):
    train, query = read_examples(
        write_file(CLEAN + last_rows), write_file(CLEAN + last_rows, "query.csv"), label="kind"
    )
    assert (len(train.rows), len(query.rows)) == (5, 5)


def test_summary_row_in_query_is_kept_with_a_warning(write_file):
    _, query = read_examples(write_file(CLEAN), write_file(CLEAN + "14.65,14301.75,Total\n", "query.csv"))
    assert len(query.rows) == 5 and "ignore its prediction" in query.notes[0]


@pytest.mark.parametrize("missing_token", ["", " ", "NA", "n/a", "?", "NaN", "null", "-", "#DIV/0!"])
@pytest.mark.parametrize("variant", ["clean", "decimal commas", "typed units"])
def test_missing_number_is_nan(write_file, variant, missing_token):
    content = re.sub(r"8[.,]4(cm)?", missing_token, EQUIVALENT_TABLES[variant])
    for dataset in read_examples(write_file(content), write_file(content, "query.csv"), label="kind"):
        np.testing.assert_array_equal(dataset.rows, [[np.nan, 1234.5], *(row[:2] for row in ROWS[1:])])
        assert "in 1 row (2), 1 missing number is imputed" in dataset.notes[-1]


@pytest.mark.parametrize("header", ["", "kind,x\n"])
def test_first_row_with_missing_number_is_not_a_header(write_file, header):
    path = write_file(header + "b,NA\na,1\nb,2\na,3\n")
    train, query = read_examples(path, path, label="1")
    assert train.label_name == (header[:4] or "1") and (len(train.rows), len(query.rows)) == (3, 4)


@pytest.mark.parametrize(("outlier_count", "warning_count"), [(1, 1), (9, 0)])
def test_outlier_gets_a_warning_but_long_tail_does_not(write_file, outlier_count, warning_count):
    content = "x,kind\n" + "0.1,a\n0.2,b\n0.3,a\n" * 50 + "900,b\n" * outlier_count
    assert len(read_examples(write_file(content), label="kind")[0].notes) == warning_count


def test_hidden_sheet_is_read_only_by_name(write_file):
    book = openpyxl.load_workbook(io.BytesIO(make_workbook([NAMES, *ROWS[:3]], [NAMES, *ROWS])))
    book.active, book.worksheets[0].sheet_state = 1, "hidden"
    book.save(path := write_file("", "book.xlsx"))
    assert [len(read_examples(path, form=Format(sheet=name))[0].rows) for name in (None, "sheet")] == [4, 3]


def test_sparse_text_column_is_not_inferred_as_label(write_file):
    assert read_examples(write_file("x,kind,notes\n1,a,\n2,b,bruised\n3,a,\n4,b,\n"))[0].label_name == "kind"
