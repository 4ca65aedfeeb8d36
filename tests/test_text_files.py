import pytest

from agriuq.errors import UserError
from agriuq.text_files import guess_delimiter, read_text, split_rows


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("text", ["", "é", "maïs\r\n雑草\n", "# coding: latin-1\nсорняк", "{}!§¤"])
def test_unicode_is_read_letter_for_letter(encoding, text, tmp_path):
    (tmp_path / "a.txt").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "a.txt") == text


def test_windows_1252_is_read_only_where_it_is_admitted(tmp_path):
    file, text = tmp_path / "a.csv", "plot;variety\n1;Müller €\n"
    file.write_bytes(text.encode("cp1252"))
    assert read_text(file, windows_1252=True) == text
    with pytest.raises(UserError, match=r"a\.csv is not UTF-8 text\. Save it as UTF-8"):
        read_text(file)


def test_a_workbook_is_no_text(tmp_path):
    (tmp_path / "a.csv").write_bytes(b"PK\x03\x04\x14\x00\x06\x00")
    with pytest.raises(UserError, match="CSV UTF-8"):
        read_text(tmp_path / "a.csv", windows_1252=True)


def widest(rows):
    return max(map(len, rows))


def test_the_delimiter_that_fits_best_splits_the_rows():
    text = '1,5; "a;b" ;c\n\n2;d;e'
    assert guess_delimiter("a.csv", text, ",;", widest) == ";"
    assert split_rows("a.csv", text, ";") == [["1,5", "a;b", "c"], [], ["2", "d", "e"]]


def test_a_quote_that_would_swallow_the_rest_is_named():
    with pytest.raises(UserError, match=r"a\.csv, line 2, has a quote that is never closed"):
        guess_delimiter("a.csv", 'a,b\n1,"x\n2,y\n', ",;", widest)
