from stagework.core.files import write_csv
from stagework.core.log import say_table


def test_users_text_stays_text(tmp_path, capsys):
    write_csv(tmp_path / "t.csv", ["a", "b"], [["=SUM(A1)", -1]])
    assert (tmp_path / "t.csv").read_text() == "a,b\n'=SUM(A1),-1\n"
    say_table(["a"], [["[red]\x1b[2J"]])
    assert "[red]\\x1b[2J" in capsys.readouterr().out


def test_a_table_is_plain_and_never_cut_or_wrapped(capsys, monkeypatch):
    for name, value in {"COLUMNS": "20", "FORCE_COLOR": "1", "TERM": "dumb"}.items():
        monkeypatch.setenv(name, value)
    long = "word " * 100 + ":smile:"
    say_table(["[b]", "value"], [["猫", 0.5], ["a\nb", long]])
    header, rule, *rows = capsys.readouterr().out.splitlines()
    assert (header, set(rule)) == ("[b]  value", {"-", " "})
    assert rows == ["猫   0.5000", f"a b  {long}"]
