from stagework.core.files import write_csv
from stagework.core.log import say_table


def test_users_text_stays_text(tmp_path, capsys):
    write_csv(tmp_path / "t.csv", ["a", "b"], [["=SUM(A1)", -1]])
    assert (tmp_path / "t.csv").read_text() == "a,b\n'=SUM(A1),-1\n"
    say_table(["a"], [["[red]\x1b[2J"]])
    assert "[red]\\x1b[2J" in capsys.readouterr().out
