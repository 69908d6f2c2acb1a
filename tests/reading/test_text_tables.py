"""Text tables as people and spreadsheets save them."""

import gzip

import numpy as np
import pandas as pd
import pytest

import boms
from boms.io._readers.tables import parquet, text

HEADER = ["transcript_id", "cell_id", "feature_name", "x_location", "y_location", "qv", "is_gene"]
ROWS = [
    ["18446744073709551615", "1128247002301012491", "NA", "1706.02", "-3.5", "40", "True"],
    ["2", "-1", "HLA-A/B", "0.125", "12.25", "19.5", "False"],
    ["3", "1128247002301012493", "#7", "3", "2500.5", "21.25", "True"],
]


def lines(separator=",", header=HEADER, rows=ROWS):
    return [separator.join(row) + "\n" for row in [header, *rows]]


CLEAN = "".join(lines())
SEMICOLONS = "".join(lines(";")).replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, name="spots.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return boms.io.read(path, **options)["transcripts"].compute()

    return read


def assert_is_the_table(frame):
    assert frame.to_dict("list") == {
        "transcript_id": [2**64 - 1, 2, 3],
        "cell_id": [1128247002301012491, -1, 1128247002301012493],
        "feature_name": ["NA", "HLA-A/B", "#7"],
        "x": [1706.02, 0.125, 3],
        "y": [-3.5, 12.25, 2500.5],
        "qv": [40, 19.5, 21.25],
        "is_gene": [True, False, True],
    }
    assert frame["feature_name"].dtype == "category"


SAME = {
    "clean": CLEAN,
    "tabs": "".join(lines("\t")),
    "semicolons and decimal commas": SEMICOLONS,
    "quoted decimal commas": "".join(f'"{line.strip()}"\n' for line in lines('","')).replace(".", ","),
    "BOM": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "CR CR LF": CLEAN.replace("\n", "\r\r\n"),
    "Excel's Unicode text": "".join(lines("\t")).replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-be"),
    "Windows-1252": ("Schnitt 3, 5 µm\n" + SEMICOLONS).encode("cp1252"),
    "single spaces": "".join(lines(" ")),
    "aligned with spaces": "".join(lines("   ")),
    "quotes after spaces": "".join(f'"{line.strip()}"\n' for line in lines('", "')),
    "a trailing separator on one row": CLEAN.replace("False", "False,,"),
    "no last line end": CLEAN.strip(),
    "upper-case header": "".join(lines(header=[name.upper() for name in HEADER])),
    "header in words": "".join(lines(header=[name.replace("_", " ").title() for name in HEADER])),
    "empty rows": "\n".join(lines()) + ",,,,,,\n   \n",
    "title": "Slide 3, exported on Monday\n\n" + SEMICOLONS,
    "padded title": "Slide 3,,,,,,\n,,,,,,\n" + CLEAN,
    "Excel's separator line": "sep=;\n" + SEMICOLONS,
    "spaces": "".join(lines(" , ")),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "reversed columns": "".join(lines(header=HEADER[::-1], rows=[row[::-1] for row in ROWS])),
    "ids with a point": "".join(lines(rows=[[row[0] + ".0", row[1] + ".0", *row[2:]] for row in ROWS])),
    "exponents": CLEAN.replace("1706.02", "1.70602E+03"),
    "upper-case booleans": CLEAN.replace("True", "TRUE").replace("False", "FALSE"),
}


@pytest.mark.parametrize("form", SAME)
def test_saved_another_way_it_is_the_same_table(read, form):
    assert_is_the_table(read(SAME[form]))


@pytest.mark.parametrize("name", ["spots.csv.gz", "SPOTS.CSV.GZ"])
def test_gzip(read, name):
    assert_is_the_table(read(gzip.compress(CLEAN.encode()), name))


REFUSED = {
    "thousands commas": ('gene,x,y\nA,"1,234",5\nB,17,6\n', "'1,234' could be a decimal one or separate thousands"),
    "thousands points": ("gene;x;y\nA;1.234;5\nB;987;6\n", "'1.234' could be"),
    "thousands points in whole positions": ("geneID\tx\ty\tMIDCount\nA\t9.776\t12.669\t1\n", "'9.776' could be"),
    "both marks": ("gene;x;y\nA;1.234,5;5,5\n", "'1.234,5' in data row 1"),
    "marks that differ between rows": ("gene;x;y\nA;1,5;5,5\nB;1.234;2\n", "'1.234' in data row 2"),
    "unquoted decimal commas": ("gene,x,y\nA,1,5,2,5\n", "more cells than the header"),
    "spreadsheet error": (CLEAN.replace("0.125", "#DIV/0!"), "'#DIV/0!' in data row 2"),
    "units row": ("gene,x,y\n,um,um\nA,1,2\n", "'um' in data row 1"),
    "total row": ("gene,x,y\nA,1,2\nB,1,2\nTotal,2,4\n", "is a total"),
    "cut row": (CLEAN[:-18], "cut short"),
    "cut gzip": (gzip.compress(CLEAN.encode() * 50)[:-30], "cut short or damaged"),
    "unclosed quote": ('gene,x,y\n"A,1,2\nB,1,2\n', "unclosed quote"),
    "two encodings": (("gene,x,y\n" + "β,1,2\n" * 40_000).encode() + "é,1,2\n".encode("cp1252"), "not UTF-8"),
    "a last column without a name": ("id,gene,x,y\n1,A,1,2,9\n2,B,3,4,9\n", "more cells than the header"),
    "prose": ("Columns are x, y, z and gene name\nin pixels of the camera\n", "no x column|No rows of data"),
    "empty": ("", "empty"),
    "header only": (lines()[0], "no molecules"),
    "no gene": ("probe,x,y\nA,1,2\n", r"no gene column among \['probe', 'x', 'y'\]"),
    "blank genes": ("gene,x,y\n,1,2\n", "'gene' is empty"),
    "two x": ("gene,x,X,y\nA,1,2,3\n", "could each be 'x'"),
    "half of MERSCOPE's position": ("gene,global_x,x,y\nA,1,2,3\n", "no global_y column"),
    "no header, and row numbers": ("".join(f"{i},1.5,2.5,A\n" for i in range(9)), "column_4"),
    "fractional count": ("geneID\tx\ty\tMIDCount\nA\t1\t2\t1.5\n", "whole number"),
}


@pytest.mark.parametrize("form", REFUSED)
def test_refusal_names_the_file_and_the_cause(read, form):
    content, cause = REFUSED[form]
    with pytest.raises(ValueError, match=f"spots.csv.*({cause})"):
        read(content, "spots.csv.gz" if "gzip" in form else "spots.csv")


@pytest.mark.parametrize(("gene", "encoding"), [("Gène µ", "cp1252"), ("IL-1β", "utf-8"), ("IL-1β", "utf-16")])
@pytest.mark.parametrize("name", ["spots.csv", "spots.csv.gz"])
def test_the_only_letter_beyond_ascii_may_come_late(read, gene, encoding, name):
    content = ("gene,x,y\n" + "A,1,2\n" * 50_000 + f"{gene},1,2\n").encode(encoding)
    frame = read(gzip.compress(content) if name.endswith("gz") else content, name)
    assert frame["gene"].value_counts().to_dict() == {"A": 50_000, gene: 1}


def test_an_accent_has_one_spelling(read):
    assert read("gene,x,y\nG\u00e8ne,1,2\nGe\u0300ne,1,2\n")["gene"].tolist() == ["G\u00e8ne"] * 2


@pytest.mark.parametrize("separator", [" ", "\t", ";"])
@pytest.mark.parametrize("row_names", [['"1"', '"2"'], ["7", "3"], ["spot_a", "spot_b"]])
def test_r_writes_row_names_without_a_header_cell(read, separator, row_names):
    rows = [[row_names[0], "1.5", "2", '"A b"'], [row_names[1], "3", "4", '"B"']]
    frame = read("".join(lines(separator, ['"x"', '"y"', '"gene"'], rows)), "spots.txt")
    assert frame[["x", "y", "gene"]].to_numpy().tolist() == [[1.5, 2, "A b"], [3, 4, "B"]]


def test_decimal_settles_the_ambiguity(read):
    assert read("gene;x;y\nA;1,234;5\n", decimal=",")["x"].tolist() == [1.234]
    assert read("gene;x;y\nA;1.234;987\n", decimal=".")["x"].tolist() == [1.234]


def test_missing_values_keep_their_rows(read):
    frame = read("gene,x,y,cell_id\n,1,2,1128247002301012491\nA,NaN,2,\nA,,inf,NA\nNEGR1,n/a,1,7\n")
    assert frame["gene"].cat.categories.tolist() == ["A", "NEGR1"]
    assert frame["gene"].isna().tolist() == [True, False, False, False]
    np.testing.assert_array_equal(frame[["x", "y"]], [[1, 2], [np.nan, 2], [np.nan, np.inf], [np.nan, 1]])
    assert frame["cell_id"].tolist() == [1128247002301012491, pd.NA, pd.NA, 7]


def test_what_only_looks_like_a_number_stays_text(read):
    frame = read("gene,x,y,sample,well_id,code\n01,1,2,01,1e3,123456789012345678901\n1,1,2,1,2.5,1\n")
    assert frame.drop(columns=["x", "y"]).to_dict("list") == {
        "gene": ["01", "1"],
        "sample": ["01", "1"],
        "well_id": ["1e3", "2.5"],
        "code": ["123456789012345678901", "1"],
    }


def test_late_rows_widen_a_type_and_add_a_gene(read, monkeypatch, tmp_path):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 20_000)
    monkeypatch.setattr(parquet, "PARTITION_ROWS", 4096)
    body = "".join(f"A,{i},0,{i},{i}\n" for i in range(30_000))
    frame = read(f"gene,x,y,cell_id,area\n{body}" + '"B,C",30000,0,UNASSIGNED,0.5\n', scratch=tmp_path)
    assert frame["x"].tolist() == frame.index.tolist() == list(range(30_001))
    assert frame.iloc[-2:, [0, 3, 4]].to_numpy().tolist() == [["A", "29999", 29999], ["B,C", "UNASSIGNED", 0.5]]
    assert len(list(tmp_path.glob(".boms-*"))) == 1


@pytest.mark.parametrize("late", ["B,1,2,3\n", "B,1\n", "B,one,2\n", '"B,1,2\n', '"B,1,2\nC",1,2\n'])
def test_a_late_fault_is_found_and_leaves_nothing(read, monkeypatch, tmp_path, late):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 20_000)
    monkeypatch.setattr(parquet, "PARTITION_ROWS", 4096)
    with pytest.raises(ValueError, match=r"spots\.csv.*(B|one|quote)"):
        read("gene,x,y\n" + "A,1,2\n" * 40_000 + late + "A,1,2\n", scratch=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["spots.csv"]


def test_names_are_neither_sql_nor_patterns(read, tmp_path):
    (tmp_path / "it's1.csv").write_text("gene,x,y\nWRONG,0,0\n")
    odd = 'a"); DROP TABLE t; --'
    frame = read('"a""); DROP TABLE t; --",x,y\n=SUM(1),1,2\n', "it's[1].csv", feature_key=odd)
    assert frame.to_dict("list") == {odd: ["=SUM(1)"], "x": [1], "y": [2]}


def test_merscope_field_pixels_are_kept_aside(read):
    frame = read(",global_x,global_y,global_z,x,y,gene,transcript_id\n7,-1.5,2.5,3,100,200,Comt,ENST1\n")
    assert frame.iloc[0].to_dict() == {
        **{"column_1": 7, "x": -1.5, "y": 2.5, "z": 3, "x_raw": 100, "y_raw": 200},
        **{"gene": "Comt", "transcript_id": "ENST1"},
    }


@pytest.mark.parametrize(("content", "axes"), [("name,x,y\nA,1,2\n", "xy"), ("name,x,y,z\nA,1,2,3\n", "xyz")])
def test_seqfish(read, content, axes):
    assert read(content).iloc[0].to_dict() == {"name": "A", **dict(zip(axes, [1, 2, 3], strict=False))}


def test_molecular_cartography_keeps_its_first_row(read):
    frame = read("318\t260\t32\tVim\t\n340\t286\t31\tNA\t\n", "spots.txt")
    assert frame.to_dict("list") == {"x": [318, 340], "y": [260, 286], "z": [32, 31], "gene": ["Vim", "NA"]}


@pytest.mark.parametrize("count", ["MIDCount", "MIDCounts", "UMICount"])
def test_gem_rows_become_molecules(read, count):
    body = f"geneID\tx\ty\t{count}\tExonCount\nA\t1\t2\t3\t2\nB\t5\t6\t0\t0\nC\t3\t4\t1\t0\n"
    frame = read("#FileFormat=GEMv0.1\n#OffsetX=0\n" + body, "chip.gem")
    assert frame[["geneID", "x", "y"]].to_numpy().tolist() == [["A", 1, 2]] * 3 + [["C", 3, 4]]
    assert frame["ExonCount"].tolist() == [0, 1, 1, 0]
    assert len(read(frame.to_csv(index=False))) == 4


def test_columns_named_by_the_user(read):
    frame = read("probe,row,col,x\nA,1,2,9\n", x="col", y="row", feature_key="probe")
    assert frame.iloc[0].to_dict() == {"probe": "A", "y": 1, "x": 2, "x_raw": 9}
    frame = read("A,1,2\nB,3,4\n", feature_key="column_1", x="column_2", y="column_3")
    assert frame.to_numpy().tolist() == [["A", 1, 2], ["B", 3, 4]]
    with pytest.raises(ValueError, match=r"`x`: there is no column 'left'.*'x_location'"):
        read(CLEAN, x="left")
