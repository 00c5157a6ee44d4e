"""Files and frames that once were misread or refused."""

import re
import unicodedata
from decimal import Decimal
from pathlib import Path
from zipfile import ZipFile

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import pytest

from sfv_gym.tables import (
    Schema,
    as_numbers,
    as_text,
    canonical_ids,
    csv_bytes,
    infer_schema,
    open_engine,
    read_table,
    text_files,
)

FRAME = pd.DataFrame({"id": ["7", "8", "9"], "town": ["Köln", "Bonn", "Genève"]})
TEXT = FRAME.to_csv(index=False)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(text, name="t.csv", encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return name


def cells(source, **options):
    return read_table(source, needs=["id", "town"], **options)[["id", "town"]].to_numpy().tolist()


def engine_ids(source):
    with open_engine() as engine:
        table = engine.open(source, "log", needs=["id"])
        return [one for (one,) in engine.rows(f"SELECT {table.column('id').id} FROM {table.view}")]


def test_python_and_the_engine_agree_on_ids():
    decomposed = unicodedata.normalize("NFD", "Köln")
    pairs = {"7.0": "7", " 7": "7", "7,00": "7", "007": "007", "7.5": "7.5", "1.000": "1.000"}
    pairs |= {"1e+05": "100000", "18_24": "18_24", decomposed: "Köln", "'=x": "=x", "1e5": "1e5"}
    pairs |= {
        "\u00a0a\u00a0b\u202f": "a b",
        "\t7.0\n": "7",
        "\ufeffx \u200b": "x",
        "1e+05\t": "100000",
        "1.001E+03": "1001",
    }
    assert canonical_ids(list(pairs)).tolist() == list(pairs.values())
    assert engine_ids(pd.DataFrame({"id": list(pairs)})) == list(pairs.values())


@pytest.mark.parametrize("read", [lambda t: canonical_ids(t.id), engine_ids])
@pytest.mark.parametrize("cell", ["1.23457E+18", "1.38001E+10", "1,4E+07", "1.23457e+06", "#REF!"])
def test_an_id_that_a_spreadsheet_rounded_or_lost_is_refused(read, cell):
    with pytest.raises(ValueError, match=f"lost digits.*{re.escape(cell)}"):
        read(pd.DataFrame({"id": [cell]}))


def test_every_written_id_reads_back_as_itself():
    rng, pieces = np.random.default_rng(0), [*" '@=-+a7\t\n\u00a0\u3000\u200b", ".0"]
    ids = ["".join(rng.choice(pieces, 4)) for _ in range(3_000)]
    frame = pd.DataFrame({"id": [" @fan0", *ids], "town": "a"})
    Path("t.csv").write_bytes(csv_bytes(frame))
    expected = canonical_ids(frame.id).tolist()
    assert expected[0] == "@fan0"
    assert canonical_ids(read_table("t.csv", needs=["id"]).id).tolist() == expected
    assert engine_ids("t.csv") == expected


def test_decimal_ids_are_whole_numbers():
    duckdb.sql("SELECT 7::DECIMAL(20, 3) AS id").write_parquet("t.parquet")
    assert engine_ids("t.parquet") == engine_ids(pd.DataFrame({"id": [Decimal("7.000")]})) == ["7"]


@pytest.mark.parametrize("dtype", ["Int64", "Float64", "string", "category", "int32"])
def test_a_strided_frame_keeps_every_value(dtype):
    frame = pd.DataFrame({"id": pd.Series(range(6_000)).astype(dtype)})
    assert engine_ids(frame[::2]) == [str(i) for i in range(0, 6_000, 2)]


def test_codes_with_underscores_stay_apart():
    bands = pd.DataFrame({"band": ["1_12", "11_2", "18_24"] * 4})
    schema = infer_schema(bands)
    assert schema.names == ["band=11_2", "band=18_24", "band=1_12"]
    assert schema.encode(bands[:3]).tolist() == [[0, 0, 1], [1, 0, 0], [0, 1, 0]]


def test_accents_are_one_level_however_they_are_composed():
    towns = ["Köln", unicodedata.normalize("NFD", "Köln"), "Bonn", "Bonn"] * 3
    assert infer_schema(pd.DataFrame({"town": towns})).names == ["town=Bonn", "town=Köln"]


def test_nan_as_c_prints_it_is_missing():
    np.testing.assert_array_equal(as_numbers(["1", "-nan", "-nan(ind)"], "x"), [1, np.nan, np.nan])


def test_columns_go_by_name():
    table = pd.DataFrame({"a": [1.5, 2.5, 9.0], "b": [0.1, 0.7, 0.2]})
    np.testing.assert_allclose(infer_schema(table).encode(table[["b", "a"]]), table, rtol=1e-6)


def test_other_formats_hold_the_same_cells():
    FRAME.astype({"id": int}).to_excel("t.xlsx", index=False)
    FRAME.astype({"id": int}).to_json("t.jsonl", orient="records", lines=True)
    with text_files.zstd.open("t.csv.zst", "wb") as file:
        file.write(TEXT.encode("cp1252"))
    mixed = written(TEXT.replace("\n8", "\r\n8").replace("\n9", "\r9"))
    for path in ("t.xlsx", "t.jsonl", "t.csv.zst", mixed):
        assert cells(path, encoding="cp1252") == FRAME.to_numpy().tolist()


@pytest.mark.parametrize("encoding", ["latin-1", "old.csv=latin-1"])
def test_an_encoding_leaves_the_utf_8_files_alone(encoding):
    paths = [written(TEXT), written(TEXT, "old.csv", "latin-1")]
    assert cells(paths, encoding=encoding) == FRAME.to_numpy().tolist() * 2


@pytest.mark.parametrize("last", ["24,Total", "3,Sum", ",Grand total:"])
def test_a_last_row_of_totals_is_refused(last):
    with pytest.raises(ValueError, match="looks like totals"):
        cells(written(TEXT + last))


@pytest.mark.parametrize("last", [[["10", "Sum"]], [["1", "Total"], ["25", "Total"]]])
def test_a_last_row_that_totals_nothing_is_data(last):
    rows = "".join(",".join(row) + "\n" for row in last)
    assert cells(written(TEXT + rows)) == FRAME.to_numpy().tolist() + last
    assert read_table(written("id\na\nSum\n")).id.tolist() == ["a", "Sum"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.jsonl", '{"id": 1, "town": 2}\n[{"id": 3, "town": 4}]\n', "must be an object"),
        ("t.json", '[{"id": 1, "town": 2}, null]', "must be an object"),
        ("t.json", '[{"id": 1, "town": 2},\n', "cut off"),
        ("t.json", '[{"id": 1, "town": 2}', "Malformed"),
    ],
)
def test_no_row_of_json_vanishes(name, text, message):
    with pytest.raises(ValueError, match=message):
        cells(written(text, name))


def test_json_may_start_with_a_byte_order_mark():
    assert cells(written('\ufeff[{"id": 1, "town": "a"}]', "t.json")) == [["1", "a"]]


@pytest.mark.parametrize("text", ["id,x\n1,8.159\n2,12\n", "id;x\n1;8.159\n2;12.5\n"])
def test_a_decimal_comma_never_turns_decimal_points_into_thousands(text):
    read = read_table(written(text))
    read.astype(float).to_excel("t.xlsx", index=False)
    for column in (read.x, read_table("t.xlsx").x, pd.Series([8.159, 12], dtype=object)):
        with pytest.raises(ValueError, match="seems to have decimal points"):
            as_numbers(column, "x", ",")
        assert as_numbers(column, "x", ".")[0] == 8.159


@pytest.mark.parametrize(
    "text", ["id;x\n1;8.159\n2;1.000.000\n", 'id,x\n1,8.159\n2,"0,5"\n', "id\tx\n1\t8.159\n"]
)
def test_points_between_thousands_are_read_where_the_file_agrees(text):
    assert as_numbers(read_table(written(text)).x, "x", ",")[0] == 8159


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in (("id", "town"), *rows):
        book.active.append(row)
    book.save("t.xlsx")
    return "t.xlsx"


def test_a_workbook_holds_ids_of_up_to_15_digits_as_numbers():
    assert engine_ids(workbook((10**15 - 1, "a"), (str(10**18 + 1), "b"))) == [
        "999999999999999",
        "1000000000000000001",
    ]
    for rounded in (1234567890123450, 12345678901234500):
        with pytest.raises(ValueError, match="lost digits"):
            engine_ids(workbook((rounded, "a")))
    assert as_numbers(read_table(workbook((2e17, "a"))).id, "id").tolist() == [2e17]


def test_an_error_or_a_bare_formula_in_a_workbook_is_not_an_empty_cell():
    with pytest.raises(ValueError, match="'#DIV/0!', which is not a finite number"):
        as_numbers(read_table(workbook((1, "#DIV/0!"))).town, "town")
    with pytest.raises(ValueError, match="formula in B3 has no saved value"):
        cells(workbook((1, 5), (2, "=B2*10")))


def test_a_text_cell_of_a_workbook_may_hold_thousands():
    caps = read_table(workbook((1, "1.000"), (2, 50))).town
    with pytest.raises(ValueError, match="ambiguous"):
        as_numbers(caps, "max")
    assert as_numbers(caps, "max", ",").tolist() == [1_000, 50]


def test_a_formula_gives_its_saved_value():
    saved = {"<f>B2*10</f>": "><f>B2*10</f><v>50</v>", '<f>""</f>': ' t="str"><f>""</f><v></v>'}
    with ZipFile(workbook((1, 5), (2, "=B2*10"), (3, '=""'))) as old, ZipFile("u.xlsx", "w") as new:
        for name in old.namelist():
            text = old.read(name).decode()
            for formula, cell in saved.items():
                text = re.sub(f">{re.escape(formula)}<v ?(/>|></v>)", cell, text)
            new.writestr(name, text)
    assert cells("u.xlsx") == [["1", "5"], ["2", "50"], ["3", None]]


@pytest.mark.parametrize("quoted", [[200], [200, 700]])
def test_a_stray_quote_is_named_by_its_line(quoted):
    lines = ["id\ttown", *(f"{i}\t" + '"' * (i in quoted) + "Bonn" for i in range(1_000))]
    with pytest.raises(ValueError, match=r"line 202 .*stray quote"):
        cells(written("\n".join(lines)))


def test_a_quote_inside_a_cell_and_a_cell_of_two_lines_are_read():
    assert cells(written('id,town\n1,5" disk\n2,"a\nb"\n')) == [["1", '5" disk'], ["2", "a\nb"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT.partition("\n")[2], "line 1, '7,Köln', is data, the file has no header"),
        (TEXT.replace("Bonn", "Bo\rnn"), "line 4 .*carriage return needs quotes"),
    ],
)
def test_the_cause_is_named_with_its_line(text, message):
    with pytest.raises(ValueError, match=message):
        cells(written(text))


def test_a_header_is_found_below_a_title_without_being_told_its_columns():
    table = read_table(written("Towns, by id\n\nid;tags\n1;2,3,4\n2;3\n3;4,5\n"))
    assert table.to_dict("list") == {"id": ["1", "2", "3"], "tags": ["2,3,4", "3", "4,5"]}


@pytest.mark.parametrize(("name", "text"), [("t.csv", "id,town\n"), ("t.jsonl", "")])
def test_a_table_may_be_allowed_to_have_no_rows(name, text):
    assert cells(written(text, name), allow_empty=True) == []


def test_written_text_is_no_formula_and_reads_back():
    frame = pd.DataFrame({"id": ["=1+1", "-5", "@x", "Köln"], "town": "a"})
    Path("t.csv").write_bytes(csv_bytes(frame[:1]) + csv_bytes(frame[1:], header=False))
    read = read_table("t.csv").id
    assert read.tolist() == ["'=1+1", "-5", "'@x", "Köln"]
    assert canonical_ids(read).tolist() == frame.id.tolist()


def test_a_schema_is_saved_edited_and_extended():
    table = pd.DataFrame({"tags": ["a|b", "b", "c"] * 4, "length": np.arange(12.0)})
    infer_schema(table).save("schema.json")
    saved = Schema.load("schema.json")
    assert saved == infer_schema(table)
    later = table.assign(tags=["a|new", "b"] * 6)
    extended = saved.extended(later)
    assert extended.names == [*saved.names, "tags=new"]
    np.testing.assert_array_equal(extended.encode(later)[:, :-1], saved.encode(later))
    edited = Path("schema.json").read_text("utf-8").replace('"kind": "number"', '"kind": "nubmer"')
    with pytest.raises(ValueError, match="Did you mean 'number'"):
        Schema.load(written(edited, "schema.json"))


CARDS = "".join(f"c{i},{10 + i},{'ab'[i % 2]}\n" for i in range(9))


@pytest.mark.parametrize("units", ["-,s,-", "id,[seconds],text", "code,-,"])
def test_a_row_of_units_is_not_taken_for_a_card(units):
    text = f"id,length,town\n{units}\n{CARDS}"
    pd.read_csv(written(text)).to_excel("t.xlsx", index=False)
    for path in ("t.csv", "t.xlsx", written("Cards\n\n" + text.replace(",", ";"), "u.csv")):
        with pytest.raises(ValueError, match=r"row of units: .* above the numbers of 'length'"):
            cells(path)


@pytest.mark.parametrize("first", ["x,long,a", "x,Unknown,c", "x,NA,c", "c99,-,c", ",s,"])
def test_a_first_row_that_may_be_data_or_has_no_id_is_read(first):
    assert len(cells(written(f"id,length,town\n{first}\n{CARDS}"))) == 10


@pytest.mark.parametrize("header", ["id,town", '"id","town"'])
def test_joined_files_may_each_have_a_byte_order_mark(header):
    assert cells(written(f"\ufeff{header}\n7,Bonn\n" * 2)) == [["7", "Bonn"]] * 2


def test_a_header_that_is_repeated_in_another_order_is_refused():
    assert len(cells(written(TEXT + "town,town\nid,\n,id\n"))) == 6
    with pytest.raises(ValueError, match=r"t\.csv is repeated in another order"):
        cells(written(TEXT + "town,id\nUlm,10\n"))


def test_parquet_gives_the_text_of_a_frame_for_bytes_and_lists():
    row = {"id": bytes(range(256)), "tags": ["men's", "news"]}
    duckdb.execute("COPY (SELECT $id AS id, $tags AS tags) TO 't.parquet'", row)
    assert read_table("t.parquet").iloc[0].tolist() == as_text([*row.values()]).tolist()


def test_a_part_of_a_parquet_table_has_the_columns_that_its_folders_name():
    rows = "SELECT 7 AS id, 'a/b' AS town, NULL::INT AS day"
    duckdb.execute(f"COPY ({rows}) TO 'id=all' (FORMAT parquet, PARTITION_BY (town, day))")
    [row] = read_table([*Path().rglob("*.parquet")]).to_dict("records")
    assert (row["id"], row["town"], bool(row["day"])) == ("7", "a/b", False)


def test_a_file_that_is_read_by_several_threads_keeps_its_order(tmp_path):
    rows = "".join(f"{row},{'x' * 200},1,2,3,4,5\n" for row in range(100_000))
    (path := tmp_path / "large.csv").write_text(f"row,text,a,b,c,d,e\n{rows}")
    assert read_table(path)["row"].astype(int).tolist() == list(range(100_000))
