import datetime as dt
import gzip
import uuid
from decimal import Decimal
from itertools import islice
from unittest.mock import Mock

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipcfr_cli.core.errors import InputError
from pipcfr_cli.tables import (
    CsvOptions,
    csv_file,
    in_threads,
    label_key,
    open_table,
    parquet_file,
    table,
    threads,
    write_table,
)

TIDY = "id,café,spend\n007,Zoë,1234.5\n008,Ann,\n009,Bob,-0.25\n"
NAMES = ["id", "café", "spend"]


@pytest.fixture
def opened(tmp_path):
    def opened(content, expect=(), name="data.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return open_table(tmp_path / name, expect, CsvOptions(**options))

    return opened


def whole(source, names, **options):
    return pl.concat(batch.frame(names) for batch in source.batches(names, **options))


def numbers(source, name):
    return np.concatenate([batch.numbers([name])[0] for batch in source.batches([name])])


def days(source, name):
    return np.concatenate([batch.dates(name) for batch in source.batches([name])])


SAVED_AS = {
    "tidy": TIDY,
    "semicolons and decimal commas": TIDY.replace(",", ";").replace(".", ","),
    "thousands points": TIDY.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "thousands commas": TIDY.replace("1234.5", '"$1,234.50"'),
    "thousands spaces": TIDY.replace("1234", "1\u202f234"),
    "tabs": TIDY.replace(",", "\t"),
    "spaces between": TIDY.replace(",", " "),
    "lined up": '  id café    spend\n 007 "Zoë"  1234.5\n 008 Ann        NA\n 009 Bob     -0.25\n',
    "lined up below a plain header": "id café spend\n007 Zoë 1234.5\n008 Ann     NA\n009 Bob  -0.25\n",
    "bars": TIDY.replace(",", "|"),
    "utf-16": TIDY.encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + TIDY).encode("utf-16-be"),
    "windows-1252": TIDY.encode("cp1252"),
    "bom": TIDY.encode("utf-8-sig"),
    "crlf": TIDY.replace("\n", "\r\n"),
    "cr": TIDY.replace("\n", "\r").strip(),
    "doubled line ends": TIDY.replace("\n", "\r\r\n"),
    "gzip": gzip.compress(TIDY.encode()),
    "title and units": "Spend, by café; 2024\n,,\nnumber,name,EUR\n" + TIDY,
    "excel's hint": "sep=;\n" + TIDY.replace(",", ";"),
    "empty rows": TIDY.replace("008", ",,\n  \n008") + ",,\n,,\n",
    "notes": TIDY + "\nConfidential,,\nSource: the till\n",
    "a margin": "".join(f",{line}\n" for line in [*TIDY.split(), ",,", "Source: the till,,"]),
    "padded note": TIDY + "Source: the till,,\n",
    "r's write.csv": '"","id","café","spend"\n"1","007","Zoë",1234.5\n"2","008","Ann",NA\n"3","009","Bob",-0.25\n',
    "r's write.table": '"id","café","spend"\n"1","007","Zoë",1234.5\n"2","008","Ann",NA\n"3","009","Bob",-0.25\n',
    "null": TIDY.replace("Ann,", "Ann,NULL"),
    "dot": TIDY.replace("Ann,", "Ann, . "),
    "spaces": TIDY.replace(",", ", ").replace("Zoë", '"Zoë"'),
    "header case": TIDY.replace("id,café,spend", "ID ,CAFE\u0301,Spend"),
    "trailing separators": TIDY.replace("\n", ",\n"),
    "line break in a cell": 'id,note,café,spend\n007,"a\n\nb",Zoë,1234.5\n008,5" disk,Ann,\n009,,Bob,(0.25)\n',
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_csv_as_people_save_it(opened, form):
    source = opened(SAVED_AS[form], NAMES)
    assert whole(source, NAMES[:2]).rows() == [("007", "Zoë"), ("008", "Ann"), ("009", "Bob")]
    np.testing.assert_array_equal(numbers(source, "spend"), [1234.5, np.nan, -0.25])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-8-sig"])
@pytest.mark.parametrize("sample", range(36, 52, 2))
def test_the_encoding_does_not_depend_on_where_its_sample_ends(opened, monkeypatch, encoding, sample):
    monkeypatch.setattr("pipcfr_cli.core.text.SAMPLE_BYTES", sample)
    assert set(whole(opened(("n,name\n" + "1,€😀é€😀é\n" * 9).encode(encoding)), ["name"])["name"]) == {"€😀é€😀é"}


@pytest.mark.parametrize("below", ["\nTotal,,1234.25\n", ",,\n,Mean,617\n,SD,873\n,,\n,Source,Table 3\n,,\n"])
def test_statistics_set_apart_from_the_data_are_left_out_with_a_note(opened, below):
    source = opened(TIDY + below, NAMES)
    assert whole(source, ["id"], keep_gaps=True)["id"].to_list() == ["007", "008", "009"]
    assert "line 5" in source.notes[0]


def test_statistics_right_below_the_data_are_refused(opened):
    (batch,) = opened(TIDY + ",Mean,617\n,SD,873\n", NAMES).batches(NAMES)
    with pytest.raises(InputError, match="line 5 is a row of totals"):
        batch.refuse_totals()


@pytest.mark.parametrize("rows", ["Ann,1\n\nMax,2\n", "average,1\ngood,2\n\naverage,3\n"])
def test_labels_that_look_like_statistics_are_data(opened, rows):
    (batch,) = opened("label,n\n" + rows, ["label"]).batches(["label"])
    assert (len(batch), batch.totals_line) == (rows.count(","), None)


@pytest.mark.parametrize(("kind", "far"), [(pa.timestamp("us"), 2**63 - 1), (pa.date32(), -(2**31) + 1)])
def test_dates_beyond_the_calendar_are_refused_where_they_must_be_spelt(tmp_path, kind, far):
    (batch,) = open_table(pa.table({"until": pa.array([0, far], kind)})).batches(["until"])
    assert np.isfinite(batch.dates("until")).all()
    with pytest.raises(InputError, match=r"'until'.*beyond the calendar"):
        batch.labels("until")
    with pytest.raises(InputError, match="beyond the calendar"), write_table(tmp_path / "out.csv") as write:
        write(batch.frame(["until"]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\n\n" + TIDY.replace("Ann,", "Ann,unknown"), "line 5: column 'spend' holds 'unknown'"),
        ('id,note,spend\n1,"a\nb",2\n2,c,x\n', "line 4: column 'spend' holds 'x'"),
        (TIDY.replace("Ann,", "Ann,1,5"), "line 3 has 4 cells"),
        (TIDY.replace("008,Ann,", "008,12"), "line 3 has 2 cells"),
        (TIDY + "010,Ev", "line 5 has 2 cells"),
        (TIDY.replace("Ann,", 'Ann,"1'), "line 3 opens a quote"),
        ("id;spend\n1;1.234\n2;12\n", "line 2.*--decimal"),
        ('id,spend\n1,"1,234"\n2,12\n', "line 2.*--decimal"),
        ("rate;spend\n0.1;1.5\n0.2;1,5\n", "line 3.*--decimal ,"),
        ("spend,spend\n1,2\n", "more than one column"),
        ("id,spnd\n1,2\n", "Did you mean 'spnd'"),
        ("", "is empty"),
        (TIDY.replace("é", "e").replace("ë", "e").encode("utf-16-le"), "--encoding"),
        (b"PK\x03\x04 and so on", "workbook"),
        (b"PAR1 cut short", "as Parquet"),
        (gzip.compress(TIDY.encode())[:-12], "whole and readable"),
        (b"id,spend\n" + b"1,2\n" * 600_000 + b"\xe9,3\n", "--encoding"),
        ("spend," + "x" * 3_000_000, "1,000,000 characters"),
    ],
    ids=range(18),
)
def test_what_cannot_be_read_safely_is_refused_with_its_line(opened, content, message):
    with pytest.raises(InputError, match=message):
        numbers(opened(content, ["spend"]), "spend")


@pytest.mark.parametrize(("decimal", "value"), [(",", 1234), (".", 1.234)])
def test_a_flag_or_another_column_settles_the_decimal_mark(opened, decimal, value):
    assert numbers(opened("a;b\n1.234;1\n", decimal=decimal), "a") == [value]
    assert numbers(opened(f"a;b\n1.234;0{decimal}5\n"), "a") == [value]


def test_one_column_with_decimal_commas(opened):
    assert numbers(opened("a\n1,5\n2,25\n3,5\n", ["a"]), "a").tolist() == [1.5, 2.25, 3.5]


@pytest.mark.parametrize(
    "options", [{"separator": ";;"}, {"decimal": "x"}, {"encoding": "hex"}, {"encoding": "nonesuch"}, {"dates": "ymd"}]
)
def test_bad_options_name_their_flag(options):
    with pytest.raises(InputError, match=f"--{next(iter(options))}"):
        CsvOptions(**options)


def test_a_last_row_that_is_mostly_empty_is_no_note(opened):
    assert whole(opened("region,age\nSouth,3\nNorth East,\n"), ["region"]).height == 2


def test_empty_rows_can_keep_their_place(opened):
    assert whole(opened("a,b\n1,2\n,\n\n3,4\n,\n"), ["a"], keep_gaps=True)["a"].to_list() == ["1", None, "3"]
    assert whole(opened("a\n1\n\n3\n", ["a"]), ["a"], keep_gaps=True)["a"].to_list() == ["1", None, "3"]


def test_rows_and_lines_do_not_depend_on_where_the_file_is_cut(opened, monkeypatch):
    rows = [f'{row},"two\nlines"' if row % 7 == 0 else f"{row},plain" for row in range(300)]
    source = opened("n,text\n" + "\n".join(rows) + "\n\nSource: made up\n")
    monkeypatch.setattr(csv_file, "STRETCH", 50)
    monkeypatch.setattr(csv_file, "FOOTER", 40)
    batches = list(source.batches(["n"]))
    assert len(batches) > 20
    assert np.concatenate([batch.positions for batch in batches]).tolist() == list(range(300))
    assert numbers(source, "n").tolist() == list(range(300))
    assert batches[-1].lines[-1] == 301 + 43


@pytest.mark.parametrize(
    "cell",
    [
        *("2024-03-31", "2024/3/31", "31.03.2024", "31/03/24", "3/31/2024", "31 Mar 2024", "31-MAR-24", "31mar2024"),
        *("March 31, 2024", "Sunday, March 31st, 2024", "20240331", "2024-03-31T00:00:00Z", "3/31/2024 12:00 AM"),
        *("2024-03-31 05:30:00.000+05:30", "2024-03-30 19:00:00-05", "2024-03-31 00:00:00 UTC"),
    ],
)
def test_spellings_of_a_date(opened, cell):
    expected = (dt.date(2024, 3, 31) - dt.date(1970, 1, 1)).days
    np.testing.assert_array_equal(days(opened(f"n;day\n1;{cell}\n2;NA\n"), "day"), [expected, np.nan])


def test_day_and_month_are_never_guessed(opened, monkeypatch):
    text = "n,day\n1,01/02/1970\n2,01/01/1970\n"
    with pytest.raises(InputError, match=r"line 2.*--dates"):
        days(opened(text), "day")
    assert days(opened(text, dates="mdy"), "day")[0] == 1
    monkeypatch.setattr(table, "BATCH_ROWS", 1)
    assert days(opened(text + "3,13/01/1970\n"), "day").tolist() == [31, 0, 12]
    with pytest.raises(InputError, match=r"line 5.*not a date"):
        days(opened(text + "3,13/01/1970\n4,01/13/1970\n"), "day")


@pytest.mark.parametrize("years", [range(1935, 2009), range(2019, 2025), range(1998, 2041), range(1940, 1961)])
def test_years_of_two_digits_stay_together(opened, years):
    source = opened("n,day\n" + "".join(f"1,18/12/{year % 100:02}\n" for year in years))
    assert days(source, "day").astype("datetime64[D]").tolist() == [dt.date(year, 12, 18) for year in years]


def test_a_century_is_never_guessed(opened):
    (batch,) = opened("n,day\n1,18/12/50\n2,18/12/17\n").batches(["day"])
    assert batch.dates("day", (1930, 2005)).astype("datetime64[D]").astype(str).tolist() == ["1950-12-18", "2017-12-18"]
    with pytest.raises(InputError, match=r"line 3.*either century"):
        batch.dates("day", (1910, 2020))
    with pytest.raises(InputError, match="either century"):
        days(opened("n,day\n" + "".join(f"1,18/12/{year:02}\n" for year in range(100))), "day")


def test_spellings_of_a_label():
    assert {label_key(text) for text in ("1", " 1.0", "1,00", "TRUE", "Yes", "1.000e+00")} == {"1"}
    assert label_key(" Mail\xa0 A") == label_key("mail a") == label_key("mail a\0\0")
    assert label_key("NULL") == ""
    assert len({label_key(text) for text in ("007", "7", "70", "7,000", "None")}) == 5


@pytest.mark.parametrize(
    "array",
    [
        pa.array([Decimal("1.50"), None], pa.decimal128(9, 2)),
        pa.array([Decimal("1.50"), None], pa.decimal32(5, 2)),
        pa.array([Decimal("1.50"), None], pa.decimal256(76, 38)),
        pa.array([1.5, None], pa.float32()).cast(pa.float16()),
        pa.array(["1.5", None]).dictionary_encode(),
        pa.array(["1.5", None], pa.string_view()),
        pa.array([1500, None], pa.duration("ms")),
    ],
    ids=lambda array: str(array.type),
)
def test_parquet_types_that_hold_numbers(tmp_path, array):
    pq.write_table(pa.table({"a": array, "a.b": [7, 8], "unused": [[1], []]}), tmp_path / "data.parquet")
    source = open_table(tmp_path / "data.parquet")
    np.testing.assert_array_equal(numbers(source, "a"), [1.5, np.nan])
    assert next(source.batches(["a"])).labels("a").lookup(bool).tolist() == [1, 0]
    assert numbers(source, "a.b").tolist() == [7, 8]
    with pytest.raises(InputError, match="Convert it"):
        numbers(source, "unused")


@pytest.mark.parametrize("zone", [None, "UTC", "America/New_York", "+05:30"])
def test_time_zones_name_the_same_moment(zone):
    assert days(open_table(pa.table({"at": pa.array([43_200], pa.timestamp("s", zone))})), "at") == [0.5]


def test_a_uuid_is_text_and_broken_text_is_refused(tmp_path):
    key = uuid.UUID(int=7)
    columns = {"id": pa.array([key.bytes], pa.binary(16)).cast(pa.uuid()), "bad": pa.array([b"\xff"]).view(pa.string())}
    pq.write_table(pa.table(columns), tmp_path / "data.parquet")
    assert whole(open_table(tmp_path / "data.parquet"), ["id"]).item() == str(key)
    with pytest.raises(InputError, match="UTF"):
        whole(open_table(tmp_path / "data.parquet"), ["bad"])


def test_a_partitioned_folder_whose_parts_differ(tmp_path):
    folder = tmp_path / "export [1]"
    parts = {
        "region=North%20East/part-0.parquet": pa.table({"id": pa.array([1], pa.int32()), "x": pa.nulls(1)}),
        "region=South/part-0.snappy.parquet": pa.table({"X": [2.5, 3.5], "id": [2, 3]}),
        "region=__HIVE_DEFAULT_PARTITION__/0_0": pa.table({"id": [4], "x": [4]}),
        "_temporary/part-9.parquet": pa.table({"id": [9], "x": [9]}),
    }
    for name, part in parts.items():
        (folder / name).parent.mkdir(parents=True)
        pq.write_table(part, folder / name)
    (folder / "_SUCCESS").touch()
    expected = [(1, None, "North East"), (2, 2.5, "South"), (3, 3.5, "South"), (4, 4.0, None)]
    assert whole(open_table(folder), ["id", "x", "region"]).rows() == expected
    assert whole(open_table(tmp_path / "*/region=S*/*.parquet"), ["id", "x", "region"]).rows() == expected[1:3]
    assert whole(open_table(folder), ["region"], rows=range(2, 4)).height == 2
    pq.write_table(pa.table({"id": [5]}), folder / "region=South/part-1.parquet")
    with pytest.raises(InputError, match=r"part-1\.parquet has no column 'x'"):
        whole(open_table(folder), ["x"])


@pytest.mark.parametrize(("room", "method"), [(1000, "read_row_groups"), (5, "iter_batches")])
def test_a_range_of_rows_skips_the_other_row_groups(tmp_path, monkeypatch, room, method):
    pq.write_table(pa.table({"n": range(100)}), tmp_path / "data.parquet", row_group_size=10)
    asked, read = [], getattr(pq.ParquetFile, method)
    monkeypatch.setattr(pq.ParquetFile, method, lambda *given: asked.append(given[-2]) or read(*given))
    monkeypatch.setattr(parquet_file, "WHOLE_GROUP_BYTES", room)
    monkeypatch.setattr(table, "BATCH_ROWS", 12)
    assert whole(open_table(tmp_path / "data.parquet"), ["n"], rows=range(35, 60))["n"].to_list() == list(range(35, 60))
    assert asked == [[3, 4], [5]]


def folder_of(folder, parts):
    for name, part in parts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(part), folder / name)
    return folder


@pytest.mark.parametrize("name", ["a.parquet", "z.parquet"])
@pytest.mark.parametrize(
    ("odd", "rows"),
    [
        ({"n": pa.array([], pa.string())}, []),
        ({"other": pa.array([], pa.string())}, []),
        ({}, []),
        (None, []),
        ({"n": pa.array([None], pa.string())}, [None]),
        ({"n": pa.array([""]).dictionary_encode()}, [None]),
        ({"n": pa.array([None], pa.date32())}, [None]),
        ({"n": pa.array([None], pa.float64())}, [None]),
    ],
)
def test_a_part_with_nothing_in_it_leaves_the_others_as_they_are(tmp_path, name, odd, rows):
    folder_of(tmp_path, {"m.parquet": {"n": [1, 2]}, name: odd or {}})
    if odd is None:
        (tmp_path / name).write_bytes(b"")
    source = open_table(tmp_path)
    found = whole(source, ["n"])["n"]
    assert (source.header.names, found.dtype) == (["n"], pl.Int64)
    assert found.sort().to_list() == [*rows, 1, 2]


@pytest.mark.parametrize("name", ["a.parquet", "z.parquet"])
def test_a_column_that_some_parts_lack_is_never_dropped_in_silence(tmp_path, name):
    source = open_table(folder_of(tmp_path, {"m.parquet": {"x1": [1]}, name: {"x1": [2], "x2": [3]}}))
    assert source.header.match("x*") == ["x1", "x2"]
    with pytest.raises(InputError, match=r"m\.parquet has no column 'x2'"):
        whole(source, ["x1", "x2"])


def test_linked_partitions_are_read_once(tmp_path):
    folder_of(tmp_path, {"table/day=1/a.parquet": {"n": [1]}, "archive/a.parquet": {"n": [2]}})
    for link, target in {"day=2": "../archive", "latest": "day=1", "day=1/up": ".."}.items():
        (tmp_path / "table" / link).symlink_to(target)
    assert whole(open_table(tmp_path / "table"), ["n", "day"]).rows() == [(1, "1"), (2, "2")]
    (tmp_path / "table/day=3").symlink_to("unmounted")
    with pytest.raises(InputError, match="day=3 is a link to nothing"):
        open_table(tmp_path / "table")


@pytest.mark.parametrize(("pattern", "found"), [("**/*.parquet", 1), ("*/*", 1), ("*", 1), ("_t*/*.parquet", 9)])
def test_a_glob_skips_what_a_folder_does_unless_it_is_named(tmp_path, pattern, found):
    folder_of(tmp_path, {"done/a.parquet": {"n": [1]}, "_temporary/a.parquet": {"n": [9]}})
    assert whole(open_table(tmp_path / pattern), ["n"]).rows() == [(found,)]


def test_an_int96_timestamp_far_ahead_keeps_its_year(tmp_path):
    until = pa.array([dt.datetime(9999, 12, 31), dt.datetime(2024, 1, 1, 12)])
    pq.write_table(pa.table({"a": until}), tmp_path / "a", use_deprecated_int96_timestamps=True, store_schema=False)
    assert whole(open_table(tmp_path / "a"), ["a"])["a"].to_list() == until.to_pylist()


def test_the_decimal_flag_reaches_text_in_parquet(tmp_path):
    folder_of(tmp_path, {"a.parquet": {"n": ["30,0", "1.234,5"]}})
    assert numbers(open_table(tmp_path, options=CsvOptions(decimal=",")), "n").tolist() == [30, 1234.5]


def test_integers_of_128_bits(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "BATCH_ROWS", 2)
    frame = pl.DataFrame({"key": pl.Series([2**100, 1, 2], dtype=pl.Int128), "n": [0.5, None, 2]})
    frame.write_parquet(tmp_path / "a[1].parquet")
    for source in (frame, tmp_path):
        assert whole(open_table(source), ["n", "key"]).rows() == [(0.5, str(2**100)), (None, "1"), (2, "2")]


def test_an_interval_is_a_duration(tmp_path):
    rows = "(interval '1 month 2 days 3 seconds'), (null), (interval 90 minutes)"
    duckdb.sql(f"copy (from (values {rows}) as rows(wait)) to '{tmp_path}/a.parquet'")
    np.testing.assert_array_equal(numbers(open_table(tmp_path), "wait"), [32 * 86_400 + 3, np.nan, 5400])


@pytest.mark.parametrize("cells", [["x" * 20_000] * 600, [""] * 300 + [f"{row}" * 7000 for row in range(100, 400)]])
def test_long_cells_make_short_batches(tmp_path, monkeypatch, cells):
    for module in ("frame", "parquet_file"):
        monkeypatch.setattr(f"pipcfr_cli.tables.{module}.PIECE_BYTES", 500_000)
    monkeypatch.setattr(parquet_file, "WHOLE_GROUP_BYTES", 1_000_000)
    monkeypatch.delattr(pq.ParquetFile, "read_row_groups")
    batches = list(open_table(folder_of(tmp_path, {"a.parquet": {"note": cells}})).batches(["note"]))
    assert [cell for batch in batches for cell in batch.series("note")] == cells
    assert max(batch.data.nbytes for batch in batches) < 600_000
    keys = {key for batch in batches for key in batch.labels("note").keys}
    assert len(keys) == len(set(cells)) and max(map(len, keys)) < 100


def test_a_want_of_memory_is_not_blamed_on_the_file(tmp_path, monkeypatch):
    source = open_table(folder_of(tmp_path, {"a.parquet": {"n": [1]}}))
    monkeypatch.setattr(pq.ParquetFile, "read_row_groups", Mock(side_effect=pa.ArrowMemoryError))
    with pytest.raises(MemoryError):
        whole(source, ["n"])


@pytest.mark.parametrize("write", [pl.DataFrame.write_csv, pl.DataFrame.write_parquet])
@pytest.mark.parametrize("batches_before", [0, 1])
def test_a_file_that_changes_while_it_is_read_is_refused(tmp_path, monkeypatch, write, batches_before):
    monkeypatch.setattr(table, "BATCH_ROWS", 1)
    write(pl.DataFrame({"a": [1, 2], "b": [3, 4]}), tmp_path / "data")
    batches = open_table(tmp_path / "data").batches(["a"])
    assert len(list(islice(batches, batches_before))) == batches_before
    write(pl.DataFrame({"b": [3, 4], "a": [1, 2]}), tmp_path / "newer")
    (tmp_path / "newer").replace(tmp_path / "data")
    with pytest.raises(InputError, match="changed while it was being read"):
        list(batches)


def test_data_frames_are_tables():
    frame = pl.DataFrame({"id": ["007", None], "arm": pl.Series(["a", "b"], dtype=pl.Categorical)})
    for source in (frame, frame.to_arrow(), pytest.importorskip("pandas").DataFrame(frame.to_dict(as_series=False))):
        assert whole(open_table(source), ["id", "arm"]).rows() == frame.rows()
    with pytest.raises(InputError, match="data frame"):
        open_table(42)


def test_a_missing_file_or_an_empty_folder_is_named(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv does not exist"):
        open_table(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="holds no Parquet or CSV"):
        open_table(tmp_path)


def test_formulas_are_escaped_in_csv_only(tmp_path):
    frame = pl.DataFrame({"=name": ["=1+1", "@a", "-b", "\tc", "-5", "007", ""], "ite": [-1.5] * 7})
    for name in ("out.csv.gz", "out.parquet"):
        with write_table(tmp_path / name) as write:
            write(frame[:3])
            write(frame[3:])
    lines = gzip.decompress((tmp_path / "out.csv.gz").read_bytes()).decode().splitlines()
    assert lines == ["'=name,ite", *(f"{cell},-1.5" for cell in ("'=1+1", "'@a", "'-b", "'\tc", "-5", "007", ""))]
    assert pl.read_parquet(tmp_path / "out.parquet").equals(frame)


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_table_is_written_whole_or_not_at_all(tmp_path, name):
    with pytest.raises(KeyboardInterrupt), write_table(tmp_path / name) as write:
        write(pl.DataFrame({"a": [1]}))
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_threads_keep_order_run_little_ahead_and_pass_errors_on(monkeypatch):
    monkeypatch.setattr(threads, "_workers", lambda: 3)
    drawn = []

    def items():
        for item in range(50):
            drawn.append(item)
            yield item
        raise InputError("bad row")

    results = []
    with pytest.raises(InputError, match="bad row"):
        for result in in_threads(lambda item: -item, items()):
            results.append(result)
            assert len(drawn) <= len(results) + 3
    assert results == [-item for item in range(50)]
