import numpy as np
import pandas as pd
import pytest

import reliability_jax as rj
from reliability_jax._text import spreadsheet_safe
from reliability_jax.io import _cells, _delimited

CLEAN = "dose,mass,site\n0.5,1200.25,north\n1.25,-3,south\n2,40,north\n8,7.5,south\n"
FRAME = pd.DataFrame(
    {"dose": [0.5, 1.25, 2, 8], "mass": [1200.25, -3, 40, 7.5], "site": ["north", "south"] * 2}
)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
HEADER, BODY = CLEAN.split("\n", 1)


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return rj.io.read_table(tmp_path / name, **options)

    return read


SAME = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1200", "1.200"),
    "thousands spaces": EUROPEAN.replace("1200", "1\u00a0200"),
    "thousands commas": CLEAN.replace("1200.25", '"1,200.25"'),
    "quoted decimal commas": '"' + EUROPEAN.strip().replace(";", '","').replace("\n", '"\n"') + '"',
    "spaces": CLEAN.replace(",", " , "),
    "typeset signs and exponents": CLEAN.replace("-3", "\u22123").replace("40", "+4E1"),
    "empty rows": "\n" + CLEAN.replace("south\n", "south\n\n  \n,,\n"),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "trailing delimiters on data": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "title": "Trial 3, second run\n\n" + CLEAN,
    "title without a gap": "Trial 3\n" + CLEAN,
    "padded title": "Trial 3;;\n;;\n" + EUROPEAN,
    "export details": "Exported,today\nRows,4\n" + CLEAN,
    "group names": "inputs,,where\n" + CLEAN,
    "excel hint": "sep=;\n" + EUROPEAN,
    "saved index": FRAME.to_csv(),
}


@pytest.mark.parametrize("variant", SAME)
def test_files_as_people_save_them(read, variant):
    pd.testing.assert_frame_equal(read(SAME[variant]).frame, FRAME)


def test_parquet_gives_the_same_frame(read):
    saved = FRAME.astype({"site": "category", "dose": "float32"}).set_axis([7, 3, 9, 1])
    pd.testing.assert_frame_equal(read(saved.to_parquet(), "t.PARQUET").frame, FRAME)


@pytest.mark.parametrize(
    ("content", "message", "remedy"),
    [
        (
            f"{HEADER}\nmg,kg,name\n{BODY}",
            "line 1 or on line 2.*data_line=3",
            {"header_line": 1, "data_line": 3},
        ),
        (f"{HEADER}\nmg,,\n{BODY}", "line 2, column 'dose'.*data_line=3", {"data_line": 3}),
        (f"in,in,out\n{CLEAN}", "header_line=2", {"header_line": 2}),
        (CLEAN.encode("utf-16"), "encoding=", {"encoding": "utf-16"}),
        (f"Größe\n{CLEAN}".encode("cp1252"), "encoding=", {"encoding": "cp1252"}),
    ],
)
def test_the_argument_that_a_message_names_settles_it(read, content, message, remedy):
    with pytest.raises(ValueError, match=message):
        read(content)
    pd.testing.assert_frame_equal(read(content, **remedy).frame, FRAME)


def test_a_file_without_names(read):
    with pytest.raises(ValueError, match="header_line=0"):
        read(BODY)
    assert read(BODY, header_line=0).frame["column_1"].tolist() == [0.5, 1.25, 2, 8]


def test_a_mark_that_could_be_thousands_is_never_guessed(read):
    unclear = "a;b\n1.234;1\n2.500;2\n"
    with pytest.raises(ValueError, match=r"line 2, column 'a': '1\.234'.*decimal="):
        read(unclear)
    assert read(unclear, decimal=",").frame["a"].tolist() == [1234, 2500]
    assert read(unclear, decimal=".").frame["a"].tolist() == [1.234, 2.5]
    assert read(unclear.replace(";2", ";2,5")).frame["a"].tolist() == [1234, 2500]
    assert read(unclear.replace(";", ",")).frame["a"].tolist() == [1.234, 2.5]


@pytest.mark.parametrize("cell", ["#DIV/0!", "about 4", "4O", "inf", "1e999", '"4,5"', "40%"])
def test_one_bad_cell_is_named(read, cell):
    with pytest.raises(ValueError, match=r"table\.csv: line \d, column 'mass'") as error:
        read(CLEAN.replace("\n2,40", f"\n\n2,{cell}"))
    assert "line 5" in str(error.value) or cell == "40%"


def test_a_bad_cell_in_the_first_rows_is_not_taken_for_names(read):
    with pytest.raises(ValueError, match=r"line 2, column 'mass': '\(12\)' is not a number"):
        read(CLEAN.replace("1200.25", "(12)") + "9,1,north\n")


def test_a_bad_cell_far_down_is_named(read, monkeypatch):
    monkeypatch.setattr(_delimited, "_BLOCK_CELLS", 100)
    with pytest.raises(ValueError, match="line 1003, column 'b': 'x'"):
        read('a,b\n"two\nlines",0\n' + "c,2\n" * 999 + "c,x\n")


def test_a_bad_cell_in_parquet_is_named(read):
    with pytest.raises(ValueError, match="row 3, column 'mass': 'x'"):
        read(FRAME.assign(mass=["1", "2", "x", "4"]).to_parquet(), "t.parquet")


def test_remedies_for_a_bad_cell(read):
    dirty = CLEAN.replace("40", "lost")
    assert read(dirty, missing="LOST").frame["mass"].isna().tolist() == [False, False, True, False]
    assert read(dirty, categorical="Mass").frame["mass"][2] == "lost"
    assert list(read(dirty, drop=["MASS"]).frame) == ["dose", "site"]


def test_missing_values(read):
    frame = read("x,country\nNA,NA\n,\n?,FR\n-999.0,DE\n1,DE\n2,FR\n", missing=["-999"]).frame
    np.testing.assert_array_equal(frame["x"], [np.nan, np.nan, np.nan, 1, 2])
    assert frame["country"][0] == "NA"


def test_units_and_truth_values(read):
    table = read('price,share,sold\n"$1,200.50",5%,TRUE\n-$3,12.5%,false\n')
    assert table.frame.to_numpy().tolist() == [[1200.5, 5, 1], [-3, 12.5, 0]]
    assert "Read column 'share' without its % signs." in table.notes


def test_delimiters_inside_names_and_text(read):
    assert read("mass, kg;size, m\n1,5;2,5\n3,5;4,5\n").frame["size, m"].tolist() == [2.5, 4.5]
    assert read("tags,x\na;b,1\nc;d,2\ne;f,3\n").frame["x"].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "it is empty"),
        (HEADER, {}, "no rows of data"),
        (CLEAN + "9,1", {}, "line 6 has 2 cells"),
        (CLEAN + "9,1,5,north", {}, "line 6 has 4 cells"),
        (CLEAN.replace("1.25", '"1.25'), {}, "line 3.*quotation mark"),
        (CLEAN.replace("-3,south", '-3,"south'), {}, "line 3.*quotation mark"),
        (CLEAN.replace("mass", "dose"), {}, "more than one column is named 'dose'"),
        (CLEAN, {"numeric": "site"}, "line 2, column 'site': 'north' is not a number"),
        (CLEAN, {"numeric": "mas"}, "no column 'mas'. Did you mean 'mass'"),
        (CLEAN, {"numeric": "mass", "drop": "mass"}, "needed as numbers"),
        (CLEAN, {"encoding": "klingon"}, "encoding='klingon'"),
        (CLEAN, {"delimiter": ",,"}, "delimiter must be"),
        (CLEAN, {"name": "t.parquet"}, "not a whole Parquet file"),
        ("a," * 10_000 + "a\n" + "1," * 10_000 + "1", {}, "limit is 10,000"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_refusals(read, content, options, message):
    with pytest.raises(ValueError, match=message):
        read(content, **options)


def test_size_limits(tmp_path, read, monkeypatch):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(2**28 + 1)
    with pytest.raises(ValueError, match="limit is 256 MiB"):
        rj.io.read_table(tmp_path / "big.csv")
    monkeypatch.setattr(_cells, "MAX_CELLS", 11)
    for content, name in [(CLEAN, "t.csv"), (FRAME.to_parquet(), "t.parquet")]:
        with pytest.raises(ValueError, match="limit of 11 cells"):
            read(content, name)


def test_an_exact_name_wins_and_a_tie_is_refused():
    assert rj.io.find_column(["Age", "age"], "age") == "age"
    with pytest.raises(ValueError, match="could mean"):
        rj.io.find_column(["Age", "age"], "AGE")


def test_the_reference_tables_read_as_pandas_reads_them(data_folder):
    paths = [*data_folder.glob("uci/*.csv"), *data_folder.glob("shift/*.csv")]
    assert paths
    for path in paths:
        peer = pd.read_csv(path, sep=";" if "winequality" in path.name else ",")
        pd.testing.assert_frame_equal(rj.io.read_table(path).frame, peer, check_dtype=False)


@pytest.mark.parametrize("last", ["Total,6,", ",6,60", "all,6,60"])
def test_a_row_of_totals_is_refused(read, last):
    with pytest.raises(ValueError, match="line 5 holds totals"):
        read(f"site,a,b\nx,1,10\ny,2,20\nz,3,30\n{last}\n")


def test_one_chance_sum_is_data_and_a_no_break_space_is_a_space(read):
    table = read("site,a,b\nx y,1,10\nx\xa0y,2,20\nx y,3,30\nx y,6,40\n")
    assert table.frame["site"].tolist() == ["x y"] * 4


@pytest.mark.parametrize("mark", ["not given", "Not\xa0given"])
def test_a_missing_mark_matches_with_either_space(read, mark):
    content = "site,a\nx,1\nnot given,not\xa0given\nnot\xa0given,not given\ny,4\n"
    missing = read(content, missing=mark).frame.isna()
    assert missing["site"].tolist() == missing["a"].tolist() == [False, True, True, False]


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_names_and_values_that_look_alike_are_alike(read, name):
    frame = pd.DataFrame(
        {" a\xa0e\u0301": ["rosé", "rose\u0301\xa0", "x\u202fy", "x y"], "b": range(4)}
    )
    content = frame.to_csv(index=False) if name == "t.csv" else frame.to_parquet()
    assert read(content, name).frame["a é"].tolist() == ["rosé", "rosé", "x y", "x y"]


@pytest.mark.parametrize("other", ["North", "north."])
def test_values_that_may_be_one_are_named(read, other):
    (note,) = read(CLEAN.replace("north", other, 1)).notes
    assert all(repr(text) in note for text in ("site", "north", other))


def test_a_table_is_read_like_an_earlier_one(read):
    frame = read("SITE,extra,dose\n01,x,1\n02,y,2\n", like=FRAME).frame
    assert frame.to_dict("list") == {"SITE": ["01", "02"], "dose": [1, 2]}
    with pytest.raises(ValueError, match="like="):
        read(CLEAN, like=FRAME, drop="dose")


@pytest.mark.parametrize("cell", ["12 kg", "#DIV/0!", "lost", "<5"])
@pytest.mark.parametrize(
    ("names", "first", "rest"),
    [
        ("mass", "{}", "{k}"),
        ("site,mass", "north,{}", "north,{k}"),
        ("name,mass", "ann,{}", "bob{k},{k}"),
        (",mass", "0,{}", "{k},7"),
        ("dose,mass\n", "3,{}", "{k},7"),
    ],
)
def test_a_bad_cell_in_the_first_row_is_named_and_settled_as_any_other(
    read, names, first, rest, cell
):
    text = "\n".join([names, first.format(cell), *(rest.format(k=k) for k in range(1, 6))])
    with pytest.raises(ValueError, match=f"line [23], column 'mass': '{cell}' is not a number"):
        read(text)
    assert read(text, missing=cell).frame["mass"].isna().tolist() == [True] + [False] * 5


def test_verbatim_cells_are_the_files_own(read):
    text = ",id,land,note\n0,007,NA,x \n1,1e5,,=1\n2,1234567890123456789,FR,e\u0301\n"
    assert read(text, verbatim=True).frame.to_csv(index=False, lineterminator="\n") == text
    saved = pd.DataFrame({"id": pd.array([2**63 - 1, None]), "x": [[1], []]}, range(5, 7))
    frame = read(saved.to_parquet(), "t.pq", verbatim=True).frame
    assert frame.to_numpy().tolist() == [["5", str(2**63 - 1), "[1]"], ["6", "", "[]"]]


@pytest.mark.parametrize("cell", ["-3.5", "+1e3", "-1+2", "-", "=1", "-1\n=2"])
def test_only_plain_numbers_go_without_an_apostrophe(cell):
    kept = spreadsheet_safe(cell, keep_numbers=True) == cell
    assert (kept, spreadsheet_safe(cell)) == (cell in ("-3.5", "+1e3"), f"'{cell}")


def test_one_column_of_decimal_commas_among_text_does_not_make_the_comma_the_delimiter(tmp_path):
    (tmp_path / "t.csv").write_text("size;region;day\n" + "12,5;south;2024-01-02\n" * 40)
    assert rj.io.read_table(tmp_path / "t.csv").frame["size"].tolist() == [12.5] * 40
